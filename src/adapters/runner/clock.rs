use std::sync::LazyLock;

use tokio::time::Instant;

use crate::domain::Moment;

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

pub fn now() -> Moment {
    Moment(START.elapsed())
}

/// Never ends for `None`.
pub async fn sleep_until(moment: Option<Moment>) {
    match moment {
        Some(moment) => tokio::time::sleep(moment.since(now())).await,
        None => std::future::pending().await,
    }
}
