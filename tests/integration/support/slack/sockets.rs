//! Socket Mode: up to ten connections, of which each payload reaches just one.

use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::{Message, WebSocket, accept};

use crate::support::PATIENCE;

pub(super) struct Sockets {
    pub url: String,
    open: Arc<Mutex<Vec<WebSocket<TcpStream>>>>,
}

fn send(socket: &mut WebSocket<TcpStream>, envelope: Value) {
    socket.send(Message::text(envelope.to_string())).unwrap();
}

impl Sockets {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let sockets = Self {
            url: format!("ws://{}/link/?ticket=1", listener.local_addr().unwrap()),
            open: Arc::default(),
        };
        let open = Arc::downgrade(&sockets.open);
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let Some(open) = open.upgrade() else { return };
                stream.set_read_timeout(Some(PATIENCE)).unwrap();
                let Ok(mut socket) = accept(stream) else {
                    continue;
                };
                let mut open = open.lock().unwrap();
                if open.len() < 10
                    && socket
                        .send(Message::text(json!({"type": "hello"}).to_string()))
                        .is_ok()
                {
                    open.push(socket);
                }
            }
        });
        sockets
    }

    pub fn count(&self) -> usize {
        self.open.lock().unwrap().len()
    }

    pub fn deliver(&self, connection: usize, payload: Value) {
        let (socket, id) = (
            &mut self.open.lock().unwrap()[connection],
            fastrand::u64(..).to_string(),
        );
        send(
            socket,
            json!({"type": "interactive", "envelope_id": id, "payload": payload}),
        );
        let receipt: Value =
            serde_json::from_str(socket.read().unwrap().to_text().unwrap()).unwrap();
        assert_eq!(receipt["envelope_id"], id);
    }

    pub fn refresh(&self) {
        for mut socket in self.open.lock().unwrap().drain(..) {
            send(
                &mut socket,
                json!({"type": "disconnect", "reason": "refresh_requested"}),
            );
            drop(socket.get_ref().shutdown(Shutdown::Write));
        }
    }
}
