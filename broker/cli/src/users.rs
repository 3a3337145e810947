//! `millrace users`: SCRAM users and their passwords.

use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::ArgGroup;
use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::describe_user_scram_credentials_request::UserName;
use kafka_protocol::messages::{AlterUserScramCredentialsRequest, DescribeUserScramCredentialsRequest};
use millrace_client::{Cluster, text};
use millrace_security::sasl::scram::{self, Hash, MAX_ITERATIONS, MIN_ITERATIONS};
use millrace_wire::ErrorCode;
use serde_json::{Value, json};

use crate::connect::{Connect, check};
use crate::output::{Column, Output, printable};

const MAX_PASSWORD_BYTES: u64 = 4096;
const COLUMNS: &[Column] =
    &[("USER", "user", 15), ("MECHANISM", "mechanism", 0), ("ITERATIONS", "iterations", 0)];

#[derive(clap::Args)]
#[command(arg_required_else_help = true)]
#[command(group(ArgGroup::new("action").required(true).args(["add", "delete", "list"])))]
pub struct Args {
    /// Make a user, or change its password. The password is asked for, or read from standard input
    #[arg(long, value_name = "NAME")]
    add: Option<String>,
    /// Remove a user's credentials
    #[arg(long, value_name = "NAME")]
    delete: Option<String>,
    /// Show all users
    #[arg(long)]
    list: bool,
    /// A file whose one line is the password
    #[arg(long, value_name = "FILE", conflicts_with_all = ["delete", "list"])]
    password_file: Option<PathBuf>,
    /// SCRAM-SHA-256 or SCRAM-SHA-512 [default: both]
    #[arg(long, value_parser = mechanism, conflicts_with = "list")]
    mechanism: Option<Hash>,
    /// How often the password is hashed
    #[arg(long, value_name = "N", default_value_t = MIN_ITERATIONS, conflicts_with_all = ["delete", "list"])]
    iterations: u32,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connect: Connect,
}

fn mechanism(name: &str) -> Result<Hash, &'static str> {
    Hash::named(&name.to_uppercase()).ok_or("use SCRAM-SHA-256 or SCRAM-SHA-512")
}

pub struct Credential {
    pub user: String,
    pub hash: Hash,
    pub iterations: i32,
}

pub fn run(args: &Args, out: &mut Output) -> Result<()> {
    let Some(user) = args.add.as_deref().or(args.delete.as_deref()) else {
        let row = |it: &Credential| {
            let user = if args.json { it.user.clone() } else { printable(&it.user) };
            json!({ "user": user, "mechanism": it.hash.name(), "iterations": it.iterations })
        };
        let rows: Vec<Value> = list(&mut args.connect.admin()?, None)?.iter().map(row).collect();
        return Ok(if args.json { out.json(rows) } else { out.table(COLUMNS, &rows) }?);
    };
    let password = args.add.as_ref().map(|_| read_password(args)).transpose()?;
    let cluster = &mut args.connect.admin()?;
    let hashes = match (args.mechanism, &password) {
        (Some(hash), _) => vec![hash],
        (None, Some(_)) => vec![Hash::Sha256, Hash::Sha512],
        (None, None) => list(cluster, Some(user))?.iter().map(|credential| credential.hash).collect(),
    };
    ensure!(!hashes.is_empty(), "there is no user {user:?}");
    for &hash in &hashes {
        alter(cluster, user, hash, password.as_deref().map(|password| (password, args.iterations)))?;
    }
    let message = match password {
        Some(_) => format!("Set the password of user {}.", printable(user)),
        None => format!("Deleted credentials of user {}.", printable(user)),
    };
    let mechanisms: Vec<_> = hashes.iter().map(|hash| hash.name()).collect();
    Ok(out.confirm(args.json, json!({ "user": user, "mechanisms": mechanisms }), Some(message))?)
}

fn read_password(args: &Args) -> Result<String> {
    let source: Box<dyn Read> = match &args.password_file {
        Some(path) => Box::new(std::fs::File::open(path).with_context(|| format!("cannot open {path:?}"))?),
        None if io::stdin().is_terminal() => {
            let password = rpassword::prompt_password("Password: ")?;
            ensure!(password == rpassword::prompt_password("The same again: ")?, "the passwords differ");
            Box::new(io::Cursor::new(password))
        }
        None => Box::new(io::stdin()),
    };
    let content =
        io::read_to_string(source.take(MAX_PASSWORD_BYTES + 1)).context("cannot read the password")?;
    ensure!(content.len() as u64 <= MAX_PASSWORD_BYTES, "a password may have {MAX_PASSWORD_BYTES} bytes");
    let password = content.trim_start_matches('\u{feff}').trim();
    ensure!(!password.is_empty(), "the password is empty");
    ensure!(!password.contains(['\n', '\r']), "the password has several lines, and must be one");
    Ok(password.to_owned())
}

/// The credentials of one user, or of all, by name.
pub fn list(cluster: &mut Cluster, user: Option<&str>) -> Result<Vec<Credential>> {
    let users = user.map(|user| vec![UserName::default().with_name(text(user))]);
    let response =
        cluster.any()?.request(&DescribeUserScramCredentialsRequest::default().with_users(users), 0..=0)?;
    check(response.error_code, response.error_message.as_ref()).context("cannot read the users")?;
    let mut credentials = Vec::new();
    for result in response.results.iter().filter(|it| it.error_code != ErrorCode::ResourceNotFound.code()) {
        check(result.error_code, result.error_message.as_ref()).context("cannot read the users")?;
        credentials.extend(result.credential_infos.iter().filter_map(|info| {
            let hash = Hash::from_code(info.mechanism)?;
            Some(Credential { user: result.user.to_string(), hash, iterations: info.iterations })
        }));
    }
    credentials.sort_by(|a, b| (&a.user, a.hash.code()).cmp(&(&b.user, b.hash.code())));
    Ok(credentials)
}

/// Sets one credential from a password and its iterations, or deletes it. Kafka takes one at a time.
pub fn alter(cluster: &mut Cluster, user: &str, hash: Hash, password: Option<(&str, u32)>) -> Result<()> {
    let mut request = AlterUserScramCredentialsRequest::default();
    if let Some((password, iterations)) = password {
        let possible = MIN_ITERATIONS..=MAX_ITERATIONS;
        ensure!(
            possible.contains(&iterations),
            "the iterations must be from {MIN_ITERATIONS} to {MAX_ITERATIONS}"
        );
        let salt = scram::random_salt();
        let upsertion = ScramCredentialUpsertion::default()
            .with_name(text(user))
            .with_mechanism(hash.code())
            .with_iterations(iterations as i32)
            .with_salted_password(scram::salted_password(hash, password, &salt, iterations).into());
        request.upsertions.push(upsertion.with_salt(salt.into()));
    } else {
        request
            .deletions
            .push(ScramCredentialDeletion::default().with_name(text(user)).with_mechanism(hash.code()));
    }
    let response = cluster.any()?.request(&request, 0..=0)?;
    let result = response.results.first().context("the broker's answer names no user")?;
    check(result.error_code, result.error_message.as_ref())
        .with_context(|| format!("cannot change the user {user:?}"))
}
