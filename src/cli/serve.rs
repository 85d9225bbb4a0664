//! `trieage serve`: the model, and perhaps a task, over HTTP.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use trieage::server::{Notice, Served, Settings, serve};
use trieage::task::fitted::Head;
use trieage::task::{Classifier, Decode, Options};

use super::answering::{budget, choose_decode, load_classifier, probability};
use super::task_args::TaskArgs;
use super::{Done, Shared, say, wrong_usage};

#[derive(clap::Args)]
pub struct Args {
    /// The address to listen on. One that other machines can reach needs a key in TRIEAGE_API_KEY
    #[arg(long, default_value = "127.0.0.1", value_parser = address)]
    host: IpAddr,

    /// 0 takes any free port
    #[arg(long, value_name = "N", default_value_t = 8080)]
    port: u16,

    /// Serves anyone who can reach --host, with no key
    #[arg(long)]
    no_api_key: bool,

    /// Requests accepted at once, running or waiting; one more gets a 429
    #[arg(long, value_name = "N", default_value_t = Settings::QUEUE)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=4096))]
    queue: u16,

    /// How long a client may take over its headers or its body, or may leave a reply unread
    #[arg(long, value_name = "SECONDS", default_value_t = Settings::CLIENT_TIMEOUT_SECONDS)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    client_timeout: u16,

    /// For /v1/classify: a head from `trieage fit`, which brings its own task
    #[arg(long, value_name = "FILE")]
    head: Option<PathBuf>,

    /// How /v1/classify answers: greedy, exact or fitted [default: as for `classify`]
    #[arg(long, value_enum, value_name = "MODE", hide_possible_values = true)]
    decode: Option<Decode>,

    /// /v1/classify sends an answer whose confidence is lower to review [default: 0.5]
    #[arg(long, value_name = "P", value_parser = probability)]
    review_below: Option<f64>,

    /// /v1/classify keeps the start and end of a longer ticket, this many tokens in all [default: as for `classify`]
    #[arg(long, value_name = "N", value_parser = budget)]
    shorten_to: Option<usize>,

    #[command(flatten)]
    task: TaskArgs,
}

fn address(text: &str) -> Result<IpAddr> {
    Ok(if text == "localhost" { "127.0.0.1" } else { text }.parse()?)
}

pub fn run(args: Args, shared: &Shared) -> Result<Done> {
    let head = args.head.as_deref().map(Head::read).transpose()?;
    let task = args.task.given()?.or_else(|| head.as_ref().map(|head| head.task.clone()));
    if task.is_none() && (args.decode.is_some() || args.review_below.is_some() || args.shorten_to.is_some()) {
        wrong_usage("--decode, --review-below and --shorten-to are for /v1/classify; add --task, --schema or --head");
    }
    if args.decode == Some(Decode::Free) {
        wrong_usage("/v1/classify answers only under its schema; use --decode greedy, exact or fitted");
    }
    let task = task.map(|mut task| {
        task.shorten_to = args.shorten_to.or(task.shorten_to);
        let decode = choose_decode(args.decode, &task, head.is_some());
        let options = Options { decode, review_below: args.review_below, ..Options::default() };
        options.check().unwrap_or_else(|error| wrong_usage(error));
        (task, options)
    });

    let settings = Settings {
        waives_key: args.no_api_key,
        queue: args.queue.into(),
        client_timeout: Duration::from_secs(args.client_timeout.into()),
        ..Settings::at(SocketAddr::new(args.host, args.port))
    };
    let shared = shared.clone();
    let load = move || {
        let Some((task, options)) = task else {
            return shared.load().map(|(checkpoint, engine)| Served { checkpoint, engine, task: None });
        };
        let (checkpoint, Classifier { engine, prepared }) =
            load_classifier(&shared, task, head.zip(args.head), options.decode)?;
        Ok(Served { checkpoint, engine, task: Some((prepared, options)) })
    };
    serve(settings, load, tell)?;
    Ok(Done::Fine)
}

fn tell(notice: Notice) {
    say(match notice {
        Notice::Listening(address) => format!("Listening on http://{address}"),
        Notice::Ready => "Ready.".into(),
        Notice::DeviceFailed(error) => format!("error: {error:#}"),
        Notice::Stopping => "Stopping once what was accepted is answered; a second signal stops at once.".into(),
    });
}
