//! The certificate and key by which the members of a cluster recognise each other.

use std::fs::{DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use ballista_core::extension::EndpointOverrideFn;
use ballista_core::utils::{GrpcClientConfig, create_grpc_client_endpoint};
use datafusion::common::{Result, config_datafusion_err};
use rcgen::{CertificateParams, KeyPair, PKCS_ECDSA_P256_SHA256};
use tempfile::NamedTempFile;
use tonic::transport::{self, Certificate, ClientTlsConfig, Endpoint, Identity, Server, ServerTlsConfig};

/// Every member shows the same certificate, so it names no machine.
const CERTIFICATE_NAME: &str = "keyweld-cluster";
/// A peer that has not proved itself by then is disconnected.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(20);

/// A self-signed certificate and its private key, from a PEM file that only its owner can read.
///
/// Both ends of each TLS connection must hold the key. So a stranger can neither use the cluster, nor learn
/// anything by listening on a port where a client expects it.
#[derive(Clone)]
pub struct Credentials {
    path: PathBuf,
    certificate: Certificate,
    identity: Identity,
}

impl Credentials {
    /// Reads the file at `path`, or else `~/.keyweld/cluster.pem`.
    pub fn load(path: Option<&Path>) -> Result<Self> {
        let path = path_or_default(path)?;
        let refuse = |cause: &dyn std::fmt::Display| {
            config_datafusion_err!("cannot use the cluster's credentials in {}: {cause}", path.display())
        };
        let pem = read_private(&path).map_err(|error| refuse(&error))?;
        let credentials = Self {
            path: path.clone(),
            certificate: Certificate::from_pem(&pem),
            identity: Identity::from_pem(&pem, &pem),
        };
        match Server::builder().tls_config(credentials.server_tls()) {
            Ok(_) => Ok(credentials),
            Err(_) => Err(refuse(&"the file must hold a certificate and its private key, as PEM")),
        }
    }

    /// As [`load`](Self::load), but makes new credentials if the file does not exist.
    pub fn load_or_create(path: Option<&Path>) -> Result<Self> {
        let path = path_or_default(path)?;
        if !path.exists() {
            create(&path).map_err(|error| {
                config_datafusion_err!(
                    "cannot write the cluster's credentials to {}: {error}",
                    path.display()
                )
            })?;
        }
        Self::load(Some(&path))
    }

    /// The file that they came from.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// For a server that accepts only members.
    pub(crate) fn server_tls(&self) -> ServerTlsConfig {
        ServerTlsConfig::new()
            .identity(self.identity.clone())
            .client_ca_root(self.certificate.clone())
            .timeout(HANDSHAKE_TIMEOUT)
    }

    fn client_tls(&self) -> ClientTlsConfig {
        ClientTlsConfig::new()
            .identity(self.identity.clone())
            .ca_certificate(self.certificate.clone())
            .domain_name(CERTIFICATE_NAME)
            .timeout(HANDSHAKE_TIMEOUT)
    }

    /// For a connection to the member at `host:port`.
    pub(crate) fn endpoint(&self, address: &str) -> Result<Endpoint, transport::Error> {
        create_grpc_client_endpoint(format!("https://{address}"), Some(&GrpcClientConfig::default()))?
            .tls_config(self.client_tls())
    }

    /// Ballista's hook for each connection that it opens.
    pub(crate) fn endpoint_override(&self) -> EndpointOverrideFn {
        let credentials = self.clone();
        Arc::new(move |endpoint| {
            if endpoint.uri().scheme_str() == Some("https") {
                return Ok(endpoint.tls_config(credentials.client_tls())?);
            }
            // Ballista always reaches a scheduler by `http`, for which tonic would silently skip TLS.
            let address = endpoint.uri().authority().ok_or("the address has no host")?;
            Ok(credentials.endpoint(address.as_str())?)
        })
    }
}

fn path_or_default(path: Option<&Path>) -> Result<PathBuf> {
    path.map(Path::to_owned)
        .or_else(|| Some(std::env::home_dir()?.join(".keyweld/cluster.pem")))
        .ok_or_else(|| config_datafusion_err!("there is no home folder, so the credentials need a path"))
}

fn read_private(path: &Path) -> io::Result<String> {
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    // SAFETY: `geteuid` has no arguments and cannot fail.
    if metadata.uid() != unsafe { libc::geteuid() } {
        return Err(io::Error::other("the file belongs to another user"));
    }
    if metadata.mode() & 0o077 != 0 {
        return Err(io::Error::other("other users have access to the file; it needs `chmod 600`"));
    }
    io::read_to_string(file)
}

fn generate_pem() -> Result<String, rcgen::Error> {
    // Handshakes with rcgen's default curve, P-384, are much slower.
    let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
    let certificate = CertificateParams::new([CERTIFICATE_NAME.to_owned()])?.self_signed(&key)?;
    Ok(certificate.pem() + &key.serialize_pem())
}

fn create(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let folder = path.parent().ok_or(ErrorKind::InvalidInput)?;
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    // A temporary file has mode 600 from the start, and appears under its name only when it is whole.
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(generate_pem().map_err(io::Error::other)?.as_bytes())?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(&path) {
        // If another scheduler was quicker, both use its file.
        Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(failure.error),
        _ => Ok(()),
    }
}
