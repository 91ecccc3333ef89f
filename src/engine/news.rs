use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::domain::{CanaryView, CheckView};

/// What a canary or a check tells its step while it runs.
pub enum News {
    /// For the timeline.
    Note(String),
    Canary(CanaryView),
    Checked(CheckView),
}

#[derive(Clone)]
pub struct NewsSender(UnboundedSender<News>);

impl NewsSender {
    pub fn channel() -> (Self, UnboundedReceiver<News>) {
        let (sender, receiver) = unbounded_channel();
        (Self(sender), receiver)
    }

    pub fn send(&self, news: News) {
        drop(self.0.send(news));
    }

    pub fn note(&self, line: impl Into<String>) {
        self.send(News::Note(line.into()));
    }
}
