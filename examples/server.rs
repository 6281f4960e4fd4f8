//! Streams replies over HTTP, to many clients at once. One that hangs up cancels its request.
//!
//! `cargo run --release --example server`, and then
//! `curl -N 127.0.0.1:8080 -d 'Why is the sky blue?'`

use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::{Router, routing::post};
use clap::Parser;
use llama::{Engine, EngineOptions, Error, GenerateOptions, Message, Model};

#[derive(Parser)]
struct Arguments {
    /// A GGUF file or a checkpoint's folder [default: SmolLM2 from the hub].
    model: Option<std::path::PathBuf>,
    /// The port on 127.0.0.1.
    #[arg(long, default_value_t = 8080)]
    port: u16,
}

async fn reply(State(engine): State<Engine>, question: String) -> Response {
    let options = GenerateOptions::default().max_tokens(512);
    match engine.chat(&[Message::user(question)], &options) {
        Ok(response) => {
            let body = Body::from_stream(response.into_stream());
            ([(CONTENT_TYPE, "text/plain; charset=utf-8")], body).into_response()
        }
        Err(error) => {
            let status = match error {
                Error::QueueFull { .. } => StatusCode::SERVICE_UNAVAILABLE,
                Error::WindowTooSmall { .. } => StatusCode::PAYLOAD_TOO_LARGE,
                _ => StatusCode::INTERNAL_SERVER_ERROR,
            };
            (status, error.to_string()).into_response()
        }
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments = Arguments::parse();
    let model = match arguments.model {
        Some(path) => Model::load(path)?,
        None => Model::from_hub("HuggingFaceTB/SmolLM2-135M-Instruct")?,
    };
    let engine = Engine::new(&model, EngineOptions::default())?;
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", arguments.port)).await?;
    println!("listening on {}", listener.local_addr()?);
    Ok(axum::serve(listener, Router::new().route("/", post(reply)).with_state(engine)).await?)
}
