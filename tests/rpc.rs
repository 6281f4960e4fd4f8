//! Tiny models on workers that these tests start on 127.0.0.1.

use std::io::Write;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use llama::rpc::Worker;
use llama::{
    Batch, Context, ContextOptions, Engine, EngineOptions, Error, GenerateOptions, Model,
    ModelOptions, Result, SeqId, Token,
};
use tiny_models::{Kind, Tiny};

fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

fn start_worker() -> SocketAddr {
    let address = listen().1;
    let worker = thread::spawn(move || Worker::default().port(address.port()).threads(1).serve());
    // The first connection may be to the socket with which `serve` tries the port.
    for _ in 0..2 {
        while TcpStream::connect(address).is_err() {
            assert!(!worker.is_finished(), "{:?}", worker.join());
            thread::sleep(Duration::from_millis(5));
        }
        thread::sleep(Duration::from_millis(50));
    }
    address
}

fn load(kind: Kind, workers: &[impl ToString + Copy]) -> Result<Model> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("model.gguf");
    Tiny { layers: 4, ..Tiny::new(kind) }.build().write(&path);
    Model::load_with(path, ModelOptions::default().workers(workers.iter().copied()))
}

fn local(kind: Kind) -> Model {
    load(kind, &[""; 0]).unwrap()
}

fn context(model: &Model) -> Context {
    Context::new(model, ContextOptions::default().capacity(256).threads(1)).unwrap()
}

fn feed(context: &mut Context, tokens: impl IntoIterator<Item = u32>) -> Vec<f32> {
    let tokens: Vec<_> = tokens.into_iter().map(Token).collect();
    context.decode(Batch::new().push(SeqId(0), &tokens)).unwrap();
    context.logits(SeqId(0)).unwrap().to_vec()
}

#[track_caller]
fn assert_agree(remote: &mut Context, local: &mut Context, tokens: std::ops::Range<u32>) {
    let (remote, local) = (feed(remote, tokens.clone()), feed(local, tokens));
    assert_eq!(remote.len(), local.len());
    assert!(remote.iter().zip(local).all(|(a, b)| (a - b).abs() < 0.02));
}

/// Passes one worker's traffic on, and counts the bytes that it is sent.
fn counting_relay(worker: SocketAddr) -> (SocketAddr, std::sync::mpsc::Receiver<u64>) {
    let ((listener, address), (sender, counts)) = (listen(), std::sync::mpsc::channel());
    thread::spawn(move || {
        for client in listener.incoming() {
            let (client, server) = (client.unwrap(), TcpStream::connect(worker).unwrap());
            [&client, &server].iter().for_each(|stream| stream.set_nodelay(true).unwrap());
            thread::scope(|scope| {
                scope.spawn(|| std::io::copy(&mut &server, &mut &client));
                _ = sender.send(std::io::copy(&mut &client, &mut &server).unwrap_or(0));
                _ = server.shutdown(std::net::Shutdown::Both);
            });
        }
    });
    (address, counts)
}

#[test]
fn two_workers_share_the_layers_and_give_the_logits_of_a_local_run() {
    let relays = [start_worker(), start_worker()].map(counting_relay);
    let model = load(Kind::Rope, &[relays[0].0, relays[1].0]).unwrap();
    let size = model.size();
    drop(model);
    for (_, counts) in &relays {
        // The first connection is the greeting.
        let sent = counts.iter().nth(1).unwrap();
        assert!(size / 8 < sent && sent < size, "{sent} of {size} bytes");
    }

    let workers = [start_worker(), start_worker()];
    for kind in [Kind::Rope, Kind::SlidingWindow, Kind::Recurrent] {
        let (mut remote, mut local) =
            (context(&load(kind, &workers).unwrap()), context(&local(kind)));
        assert_agree(&mut remote, &mut local, 0..40);
        (40..44).for_each(|token| assert_agree(&mut remote, &mut local, token..token + 1));
        let state = remote.save().unwrap();
        remote.kv_cache().clear().unwrap();
        remote.restore(&state).unwrap();
        assert_agree(&mut remote, &mut local, 7..8);
    }
}

#[test]
fn contexts_and_models_share_a_worker() {
    let (workers, here) = ([start_worker()], local(Kind::Rope));
    let model = load(Kind::Rope, &workers).unwrap();
    let (mut remote, mut local) = (context(&model), context(&here));
    for token in 0..4 {
        let other = context(&load(Kind::Alibi, &workers).unwrap());
        assert_agree(&mut remote, &mut local, token..token + 1);
        // This makes the worker forget the graph that the next token would repeat.
        drop(other);
        assert_agree(&mut remote, &mut local, token..token + 1);
    }
    thread::scope(|scope| {
        for first in [10, 100] {
            let (mut remote, mut local) = (context(&model), context(&here));
            let tokens = first..first + 30;
            scope.spawn(move || {
                tokens.for_each(|t| assert_agree(&mut remote, &mut local, t..t + 1))
            });
        }
    });

    let engine = Engine::new(&model, EngineOptions::default().capacity(256).threads(1)).unwrap();
    let options = GenerateOptions::default().max_tokens(8).ignore_ends(8);
    for response in ["One", "Two"].map(|prompt| engine.submit(prompt, &options).unwrap()) {
        assert_eq!(response.complete().unwrap().usage.generated_tokens, 8);
    }
}

#[track_caller]
fn assert_blamed(workers: &[impl ToString + Copy], cause: &str) {
    let Err(Error::Worker { address, reason }) = load(Kind::Rope, workers) else { panic!() };
    assert_eq!(address, workers.last().unwrap().to_string());
    assert!(reason.contains(cause), "{reason}");
}

#[test]
fn a_worker_that_cannot_be_used_is_an_error() {
    let worker = start_worker();
    let closed = listen().1;
    assert_blamed(&[worker, closed], "refused");
    assert_blamed(&["127.0.0.1"], "invalid");
    assert!(load(Kind::Rope, &[worker, worker]).unwrap_err().to_string().contains("twice"));

    let (listener, address) = listen();
    thread::spawn(move || listener.accept().unwrap().0.write_all(&[b'?'; 100]));
    assert_blamed(&[address], "not a worker");

    let (_silent, address) = listen();
    assert_blamed(&[address], "does not answer");
    let Err(taken) = Worker::default().port(address.port()).serve();
    assert!(taken.to_string().contains("in use"), "{taken}");
    load(Kind::Rope, &[worker]).unwrap();
}

#[test]
fn a_worker_of_another_version_is_an_error() {
    let (listener, address) = listen();
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            _ = std::io::Read::read_exact(&mut client, &mut [0; 33]);
            _ = client.write_all(&[&28u64.to_ne_bytes()[..], &[200; 28]].concat());
        }
    });
    assert_blamed(&[address], ": RPC ");
}
