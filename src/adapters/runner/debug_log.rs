//! Turns mfd's own `tracing` events into the lines of `--verbose`.

use std::fmt::{Debug, Write};

use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

/// A process has one subscriber, so only the first call counts.
pub(super) fn install(write: impl Fn(&str) + Send + Sync + 'static) {
    let _ = tracing::subscriber::set_global_default(subscriber(write));
}

/// Other crates' events stay off: they quote headers and bodies, which no mask knows.
fn subscriber(write: impl Fn(&str) + Send + Sync + 'static) -> impl Subscriber {
    let own = Targets::new().with_target(env!("CARGO_CRATE_NAME"), Level::DEBUG);
    tracing_subscriber::registry().with(Lines(write)).with(own)
}

/// The stock formatter rewrites control characters, after which a mask might not match.
struct Lines<W>(W);

impl<S: Subscriber, W: Fn(&str) + 'static> Layer<S> for Lines<W> {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut line = String::new();
        event.record(&mut |field: &Field, value: &dyn Debug| {
            let _ = match field.name() {
                "message" => write!(line, "{value:?}"),
                name => write!(line, " {name}={value:?}"),
            };
        });
        self.0(&line);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_mfds_own_events_become_lines() {
        let (sender, lines) = std::sync::mpsc::channel();
        let write = move |line: &str| sender.send(line.to_owned()).unwrap();
        tracing::subscriber::with_default(subscriber(write), || {
            tracing::debug!(status = 200, "GET {}", "/v2/");
            tracing::error!(target: "kube_client::client", "a body");
        });
        assert_eq!(Vec::from_iter(lines.try_iter()), ["GET /v2/ status=200"]);
    }
}
