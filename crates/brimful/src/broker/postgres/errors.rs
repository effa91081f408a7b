//! Puts PostgreSQL's errors into words that name the remedy.

use std::error::Error as _;

use crate::{Error, ErrorKind};

/// Nearly all of these can pass without a change on our side, such as a mended password, so they are temporary.
pub(super) fn explain(error: &tokio_postgres::Error, place: &str) -> Error {
    let (kind, problem) = match error.as_db_error() {
        // Only the message is repeated, since the detail can quote a row.
        Some(refusal) => of_server(refusal.code().code(), refusal.message()),
        None => (ErrorKind::Unavailable, of_connection(&error.source().unwrap_or(error).to_string())),
    };
    Error::new(kind, format!("PostgreSQL at {place} {problem}"))
}

const CHECK_LOGIN: &str = "check the user and the password, as in postgres://user:password@host/database";
const NAME_THE_PRIMARY: &str = "is read-only; name the primary, or every host with commas between them";

fn of_server(code: &str, message: &str) -> (ErrorKind, String) {
    let remedy = match code {
        "28P01" => return (ErrorKind::Unavailable, format!("refused the login; {CHECK_LOGIN}")),
        "25006" => return (ErrorKind::Unavailable, NAME_THE_PRIMARY.to_owned()),
        "53100" => return (ErrorKind::Full, "is out of disk space; make room, and consumers go on".to_owned()),
        "3D000" => return (ErrorKind::Settings, format!("says: {message}; create it, or name another in the URL")),
        "28000" => "; check the user, `sslmode` and the server's pg_hba.conf",
        "42501" => {
            "; connect as the owner of the schema `brimful`, or have one made: CREATE SCHEMA brimful AUTHORIZATION …"
        }
        "53300" => "; lower `pool_size`, raise `max_connections`, or put PgBouncer in between",
        "55P03" => "; look in pg_stat_activity for the transaction that is in the way",
        "3F000" | "42P01" | "42883" => "; if the schema `brimful` was dropped, start Brimful again to create it",
        _ => "",
    };
    (ErrorKind::Unavailable, format!("says: {message} ({code}){remedy}"))
}

fn of_connection(cause: &str) -> String {
    if cause.contains("password missing") {
        format!("wants a password; {CHECK_LOGIN}")
    } else if cause.contains("does not allow writes") {
        NAME_THE_PRIMARY.to_owned()
    } else if cause.contains("does not support TLS") {
        "does not offer TLS; turn `ssl` on there, or do without it with `sslmode=disable`".to_owned()
    } else if cause.contains("UnsupportedCertVersion") {
        "has an X.509 version 1 certificate; issue one of version 3, with a subjectAltName".to_owned()
    } else if cause.contains("CaUsedAsEndEntity") {
        "has a CA's certificate as its own; issue one with `basicConstraints=CA:FALSE`".to_owned()
    } else if cause.contains("certificate") {
        format!(
            "has a certificate that is not trusted ({cause}); name its CA with `sslrootcert=`, and use a host name that it lists"
        )
    } else {
        format!("cannot be reached ({cause}); check that it runs, and the host and the port")
    }
}
