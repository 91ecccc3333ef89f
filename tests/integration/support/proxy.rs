//! A TCP proxy in front of the lab's API server, which can break its connections.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::spawn;

#[derive(Default)]
struct State {
    is_down: AtomicBool,
    /// Each with whether it has gone silent.
    connections: Mutex<Vec<(TcpStream, Arc<AtomicBool>)>>,
}

pub struct Proxy {
    pub port: u16,
    state: Arc<State>,
}

impl Proxy {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self {
            port: listener.local_addr().unwrap().port(),
            state: Arc::default(),
        };
        let state = proxy.state.clone();
        spawn(move || {
            for client in listener
                .incoming()
                .flatten()
                .filter(|_| !state.is_down.load(SeqCst))
            {
                let (server, is_silent) = (
                    TcpStream::connect("127.0.0.1:6443").unwrap(),
                    Arc::new(AtomicBool::new(false)),
                );
                state
                    .connections
                    .lock()
                    .unwrap()
                    .push((client.try_clone().unwrap(), is_silent.clone()));
                pump(
                    client.try_clone().unwrap(),
                    server.try_clone().unwrap(),
                    is_silent.clone(),
                );
                pump(server, client, is_silent);
            }
        });
        proxy
    }

    pub fn go_down(&self) {
        self.state.is_down.store(true, SeqCst);
        self.state
            .connections
            .lock()
            .unwrap()
            .drain(..)
            .for_each(|(client, _)| drop(client.shutdown(Shutdown::Both)));
    }

    pub fn come_back(&self) {
        self.state.is_down.store(false, SeqCst);
    }

    /// The open connections stay open, and carry nothing.
    pub fn go_silent(&self) {
        self.state
            .connections
            .lock()
            .unwrap()
            .iter()
            .for_each(|(_, is_silent)| is_silent.store(true, SeqCst));
    }
}

fn pump(mut from: TcpStream, mut to: TcpStream, is_silent: Arc<AtomicBool>) {
    spawn(move || {
        let mut buffer = [0; 16384];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            if !is_silent.load(SeqCst) && to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        if !is_silent.load(SeqCst) {
            drop(to.shutdown(Shutdown::Both));
        }
    });
}
