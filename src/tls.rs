//! TLS for every connection, from the settings that `lib/connection/tls.ts` took from Node's options.

use std::pin::Pin;

use base64::prelude::{BASE64_STANDARD, Engine};
use openssl::pkcs12::Pkcs12;
use openssl::pkey::PKey;
use openssl::ssl::{SslConnector, SslMethod, SslRef, SslVerifyMode};
use openssl::x509::X509;
use openssl::x509::store::X509StoreBuilder;
use serde::Deserialize;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_openssl::SslStream;
use tokio_util::either::Either;

use crate::error::{Code, Error, Result};

const X509_V_ERR_HOSTNAME_MISMATCH: i32 = 62;
const X509_V_ERR_IP_ADDRESS_MISMATCH: i32 = 64;

#[derive(Clone, Deserialize)]
pub struct TlsSettings {
    pub ca: String,
    pub cert: Option<String>,
    pub key: Option<String>,
    pfx: Option<String>,
    passphrase: Option<String>,
    pub servername: Option<String>,
    pub verify: Verify,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Verify {
    Nothing,
    Chain,
    ChainAndName,
}

impl TlsSettings {
    /// `alpn` is the protocols to offer, each after its length.
    pub fn connector(&self, alpn: &[u8]) -> Result<SslConnector> {
        self.build(alpn).map_err(|cause| Error::caused(Code::InvalidOption, "The TLS settings cannot be used", cause))
    }

    fn build(&self, alpn: &[u8]) -> Result<SslConnector, Box<dyn std::error::Error>> {
        let mut builder = SslConnector::builder(SslMethod::tls_client())?;
        builder.set_alpn_protos(alpn)?;

        let authorities = X509::stack_from_pem(self.ca.as_bytes())?;
        if authorities.is_empty() && self.verify != Verify::Nothing {
            return Err("ca holds no certificate; give the PEM text, not the file's path".into());
        }
        let mut trusted = X509StoreBuilder::new()?;
        authorities.into_iter().try_for_each(|authority| trusted.add_cert(authority))?;

        let mut key = self.key.as_ref().map(|pem| PKey::private_key_from_pem(pem.as_bytes())).transpose()?;
        let mut chain = self.cert.as_ref().map_or(Ok(vec![]), |pem| X509::stack_from_pem(pem.as_bytes()))?;
        if let Some(pfx) = &self.pfx {
            let bundle = Pkcs12::from_der(&BASE64_STANDARD.decode(pfx)?)?;
            let bundle = bundle.parse2(self.passphrase.as_deref().unwrap_or_default())?;
            let issuers: Vec<_> = bundle.ca.into_iter().flatten().collect();
            issuers.iter().try_for_each(|issuer| trusted.add_cert(issuer.clone()))?;
            (key, chain) = (bundle.pkey, bundle.cert.into_iter().chain(issuers).collect());
        }
        builder.set_cert_store(trusted.build());

        let mut chain = chain.into_iter();
        if let (Some(key), Some(own)) = (key, chain.next()) {
            builder.set_certificate(&own)?;
            builder.set_private_key(&key)?;
            chain.try_for_each(|issuer| builder.add_extra_chain_cert(issuer))?;
        }

        match self.verify {
            Verify::Nothing => builder.set_verify(SslVerifyMode::NONE),
            Verify::Chain => builder.set_verify_callback(SslVerifyMode::PEER, |valid, context| {
                valid
                    || matches!(context.error().as_raw(), X509_V_ERR_HOSTNAME_MISMATCH | X509_V_ERR_IP_ADDRESS_MISMATCH)
            }),
            Verify::ChainAndName => {}
        }
        Ok(builder.build())
    }
}

pub type MaybeTls<S> = Either<S, SslStream<S>>;

/// Encrypts the stream if there is a connector, and checks that the peer is `name`.
pub async fn secure<S: AsyncRead + AsyncWrite + Unpin>(
    socket: S,
    connector: Option<&SslConnector>,
    name: &str,
) -> std::io::Result<MaybeTls<S>> {
    let Some(connector) = connector else { return Ok(Either::Left(socket)) };
    let mut stream = SslStream::new(connector.configure()?.into_ssl(name)?, socket)?;
    Pin::new(&mut stream).connect().await.map_err(|error| handshake_failure(stream.ssl(), &error))?;
    Ok(Either::Right(stream))
}

/// Why a handshake failed, without OpenSSL's file names and line numbers.
fn handshake_failure(ssl: &SslRef, error: &openssl::ssl::Error) -> std::io::Error {
    let reason = error.ssl_error().and_then(|stack| stack.errors().first()?.reason());
    std::io::Error::other(match reason {
        Some(reason @ "certificate verify failed") => format!("{reason}: {}", ssl.verify_result()),
        Some(reason) => reason.to_owned(),
        None => error.to_string(),
    })
}

/// Whether a failure means that one side rejected the other, rather than that the network failed.
/// The libraries in between keep only OpenSSL's text.
pub fn is_rejection(failure: &str) -> bool {
    ["certificate verify failed", " alert ", "wrong version number"].iter().any(|sign| failure.contains(sign))
}
