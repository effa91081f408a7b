//! One module for each command.

mod check;
mod dead;
mod group;
mod init;
mod messages;
mod publish;
mod push;
mod schedules;
mod serve;
mod status;

use crate::args::{Args, Command};
use crate::settings::{Settings, json_schema};
use crate::terminal::print_line;

pub async fn run(Args { config, json, command, .. }: Args) -> anyhow::Result<()> {
    let settings = || Settings::load(config.as_deref());
    match command {
        Command::Serve(args) => serve::run(config.as_deref(), args, json).await,
        Command::Publish(args) => publish::run(&settings()?, args, json).await,
        Command::Status { queue } => status::run(&settings()?, queue, json).await,
        Command::Messages(args) => messages::run(&settings()?, args, json).await,
        Command::Purge(args) => messages::purge(&settings()?, args, json).await,
        Command::Schedules { action } => schedules::run(&settings()?, action, json).await,
        Command::Dead(args) => dead::run(&settings()?, args, json).await,
        Command::Group(args) => group::run(&settings()?, args, json).await,
        Command::Push(args) => push::run(&settings()?, args, json).await,
        Command::Init => init::run(config.as_deref(), json),
        Command::Check => check::run(&settings()?, json).await,
        Command::Schema => Ok(print_line(serde_json::to_string_pretty(&json_schema())?)?),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut <Args as clap::CommandFactory>::command(), "brimful", &mut script);
            Ok(print_line(String::from_utf8(script)?)?)
        }
    }
}
