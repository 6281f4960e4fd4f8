//! Lends this machine to a model that is loaded elsewhere with `ModelOptions::workers`.
//!
//! `cargo run --release --features rpc --example rpc-worker`

use std::net::Ipv4Addr;

use clap::Parser;
use llama::rpc::Worker;

#[derive(Parser)]
struct Arguments {
    /// The interface to listen on. Anyone who can reach it can run code as you.
    #[arg(long, default_value_t = Ipv4Addr::LOCALHOST)]
    interface: Ipv4Addr,
    /// The port to listen on.
    #[arg(long, default_value_t = 50052)]
    port: u16,
    /// The number of threads [default: the physical cores].
    #[arg(long)]
    threads: Option<usize>,
}

fn main() -> std::process::ExitCode {
    let Arguments { interface, port, threads } = Arguments::parse();
    let worker = Worker::default().interface(interface).port(port);
    let Err(error) = threads.into_iter().fold(worker, Worker::threads).serve();
    eprintln!("error: {error}");
    std::process::ExitCode::FAILURE
}
