//! A service account, and the access token that all its requests share.

use std::time::{Duration, SystemTime};

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use brimful::Result;
use parking_lot::Mutex;
use reqwest::header::{CONTENT_TYPE, HeaderValue};
use reqwest::{Client, Url};
use rustls_pki_types::PrivatePkcs8KeyDer;
use rustls_pki_types::pem::PemObject;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Trouble, client_for, read, web_url};
use crate::mistake;

/// The audience is this wherever the key sends us.
const GOOGLE: &str = "https://oauth2.googleapis.com/token";
const SCOPE: &str = "https://www.googleapis.com/auth/firebase.messaging";
const TIMEOUT: Duration = Duration::from_secs(10);
const RENEW_AHEAD: Duration = Duration::from_secs(300);
/// Those who ask within this time of a failed exchange share its failure.
const PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Account {
    pub project: String,
    email: String,
    key_id: Option<String>,
    key: RsaKeyPair,
    token_url: Url,
    token: Mutex<Option<Token>>,
    /// Held during an exchange, and keeps the last one's failure.
    exchange: tokio::sync::Mutex<Option<(Instant, Trouble)>>,
}

#[derive(Clone)]
struct Token {
    bearer: HeaderValue,
    renew_at: Instant,
    ends_at: Instant,
}

impl Account {
    /// No error here repeats any of the text.
    pub fn parse(json: &str) -> Result<Self> {
        let wrong = |problem: &str| {
            let remedy = "make one in the Firebase console, under Project settings, Service accounts";
            mistake(format!("this is not a service account's key, since {problem}; {remedy}"))
        };
        let file: Value = json.trim_start_matches('\u{feff}').parse().map_err(|_| wrong("it is not JSON"))?;
        let field = |name: &str| file[name].as_str().ok_or_else(|| wrong(&format!("it has no `{name}`")));
        let der = PrivatePkcs8KeyDer::from_pem_slice(field("private_key")?.as_bytes()).ok();
        let key = der.and_then(|der| RsaKeyPair::from_pkcs8(der.secret_pkcs8_der()).ok());
        Ok(Self {
            project: field("project_id")?.to_owned(),
            email: field("client_email")?.to_owned(),
            key_id: field("private_key_id").ok().map(Into::into),
            key: key.ok_or_else(|| wrong("its `private_key` is no RSA key in PKCS #8"))?,
            token_url: web_url(field("token_uri").unwrap_or(GOOGLE))
                .ok_or_else(|| wrong("its `token_uri` is no URL"))?,
            token: Mutex::default(),
            exchange: tokio::sync::Mutex::default(),
        })
    }

    fn current(&self) -> Option<Token> {
        self.token.lock().clone().filter(|token| Instant::now() < token.ends_at)
    }

    /// One caller renews the token ahead of its end, while the others go on with it.
    pub async fn bearer(&self) -> Result<HeaderValue, Trouble> {
        let mut last_failure = match self.current() {
            Some(token) if Instant::now() < token.renew_at => return Ok(token.bearer),
            Some(token) => match self.exchange.try_lock() {
                Ok(turn) => turn,
                Err(_) => return Ok(token.bearer),
            },
            None => self.exchange.lock().await,
        };
        if let Some(token) = self.current().filter(|token| Instant::now() < token.renew_at) {
            return Ok(token.bearer);
        }
        let trouble = match last_failure.as_ref().filter(|(at, _)| at.elapsed() < PAUSE) {
            Some((_, trouble)) => trouble.clone(),
            None => match self.ask().await {
                Ok(token) => return Ok(self.token.lock().insert(token).bearer.clone()),
                Err(trouble) => last_failure.insert((Instant::now(), trouble)).1.clone(),
            },
        };
        self.current().map(|token| token.bearer).ok_or(trouble)
    }

    /// FCM has refused this token. However many requests carried it, one exchange follows.
    pub fn discard(&self, bearer: &HeaderValue) {
        self.token.lock().take_if(|token| token.bearer == bearer);
    }

    async fn ask(&self) -> Result<Token, Trouble> {
        let form =
            format!("grant_type=urn%3Aietf%3Aparams%3Aoauth%3Agrant-type%3Ajwt-bearer&assertion={}", self.assertion()?);
        let request = client_for(&self.token_url, Client::builder())?.post(self.token_url.clone()).timeout(TIMEOUT);
        let (request, asked_at) = (request.header(CONTENT_TYPE, "application/x-www-form-urlencoded"), Instant::now());
        let unreached =
            |error| Trouble { remedy: super::Remedy::Outage(None), ..Trouble::of_connection(&error, &self.token_url) };
        let mut response = request.body(form).send().await.map_err(unreached)?;
        let reply: Value = serde_json::from_slice(&read(&mut response).await).unwrap_or_default();
        let bearer =
            reply["access_token"].as_str().and_then(|token| HeaderValue::try_from(format!("Bearer {token}")).ok());
        let Some(mut bearer) = bearer else {
            let said = reply["error_description"].as_str().or(reply["error"].as_str()).unwrap_or("no reason given");
            let (code, remedy) = match response.status().as_u16() {
                429 | 500.. => ("UNREACHABLE", "try again later"),
                _ => ("CREDENTIALS", "check that the key is not deleted, and that this machine's clock is right"),
            };
            return Err(Trouble::outage(
                code,
                &format!("no access token was given ({}: {said}); {remedy}", response.status()),
            ));
        };
        bearer.set_sensitive(true);
        let life = Duration::from_secs(reply["expires_in"].as_u64().unwrap_or(3600).min(86_400));
        Ok(Token { bearer, renew_at: asked_at + life - RENEW_AHEAD.min(life / 2), ends_at: asked_at + life })
    }

    fn assertion(&self) -> Result<String, Trouble> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let mut header = json!({ "alg": "RS256", "typ": "JWT" });
        self.key_id.as_deref().inspect(|id| header["kid"] = (*id).into());
        let claims = json!({ "iss": self.email, "scope": SCOPE, "aud": GOOGLE, "iat": now, "exp": now + 3600 });
        let signed = [header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let mut signature = vec![0; self.key.public_modulus_len()];
        (self.key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature))
            .map_err(|_| Trouble::outage("CREDENTIALS", "the service account's key cannot sign; make a new one"))?;
        Ok(format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature)))
    }
}
