//! Steps that run side by side call the remote at the same time, and each call costs the remote a
//! pass over all of its refs. One call can serve all who asked while it waited for its turn.

use std::cell::RefCell;
use std::rc::{Rc, Weak};

use tokio::sync::{OnceCell, Semaphore};

pub(super) struct Coalescer<Request, Answer> {
    /// Those who wait for the next call.
    next: RefCell<Rc<Round<Request, Answer>>>,
    turns: Semaphore,
}

struct Round<Request, Answer> {
    /// Weak, so that the request of a caller who has given up is not sent.
    requests: RefCell<Vec<Weak<Request>>>,
    answer: OnceCell<Rc<Answer>>,
}

impl<Request, Answer> Round<Request, Answer> {
    fn new() -> Rc<Self> {
        Rc::new(Self {
            requests: RefCell::default(),
            answer: OnceCell::new(),
        })
    }
}

impl<Request, Answer> Coalescer<Request, Answer> {
    /// Up to `calls` run at the same time.
    pub fn new(calls: usize) -> Self {
        Self {
            next: RefCell::new(Round::new()),
            turns: Semaphore::new(calls),
        }
    }

    /// The answer to a `call` that began after this request, and was given it among others.
    pub async fn ask(
        &self,
        request: Request,
        call: impl AsyncFn(&[Rc<Request>]) -> Answer,
    ) -> Rc<Answer> {
        let (request, round) = (Rc::new(request), self.next.borrow().clone());
        round.requests.borrow_mut().push(Rc::downgrade(&request));
        let call_for_all = || async {
            // Steps that start together ask one after the other, within the same tick.
            tokio::task::yield_now().await;
            let _turn = self.turns.acquire().await;
            // Whoever asks from now on may need a write that this call does not see.
            if Rc::ptr_eq(&self.next.borrow(), &round) {
                self.next.replace(Round::new());
            }
            let requests = Vec::from_iter(round.requests.borrow().iter().filter_map(Weak::upgrade));
            Rc::new(call(&requests).await)
        };
        round.answer.get_or_init(call_for_all).await.clone()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::{sleep, timeout};

    use super::*;

    /// The answer names all who shared the call.
    async fn ask(coalescer: &Coalescer<char, String>, name: char, after_ms: u64) -> String {
        if after_ms > 0 {
            sleep(Duration::from_millis(after_ms)).await;
        }
        let call = async |names: &[Rc<char>]| {
            sleep(Duration::from_secs(2)).await;
            names.iter().map(|name| **name).collect()
        };
        coalescer.ask(name, call).await.to_string()
    }

    #[tokio::test(start_paused = true)]
    async fn nobody_gets_the_answer_to_a_call_that_began_before_they_asked() {
        for (calls, expected) in [(1, ["ab", "ab", "cd", "cd"]), (2, ["ab", "ab", "c", "d"])] {
            let coalescer = Coalescer::new(calls);
            let asking = [('a', 0), ('b', 0), ('c', 500), ('d', 900)]
                .map(|(name, delay)| ask(&coalescer, name, delay));
            assert_eq!(futures::future::join_all(asking).await, expected);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_caller_who_gives_up_is_left_out_and_holds_nobody_up() {
        let coalescer = Coalescer::new(1);
        let impatient = timeout(Duration::from_secs(1), ask(&coalescer, 'b', 100));
        let (_, given_up, last) = futures::join!(
            ask(&coalescer, 'a', 0),
            impatient,
            ask(&coalescer, 'c', 200)
        );
        assert_eq!((given_up.ok(), last.as_str()), (None, "c"));
    }
}
