//! Only the holder of a cluster's credentials can use it.

use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use arrow_flight::Empty;
use arrow_flight::flight_service_client::FlightServiceClient;
use keyweld_ballista::Credentials;
use tempfile::TempDir;
use tonic::Code;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};

use crate::support::{HOME, Node, command, port, sql, sql_error, text, wait_until};

/// The TCP ports on which a process and its children listen.
fn listening_ports(process: u32) -> Vec<u16> {
    let files = fs::read_dir(format!("/proc/{process}/fd")).unwrap();
    let files: Vec<_> = files.filter_map(|file| fs::read_link(file.ok()?.path()).ok()).collect();
    let sockets =
        ["tcp", "tcp6"].map(|table| fs::read_to_string(format!("/proc/net/{table}")).unwrap_or_default());
    let own = sockets.iter().flat_map(|table| table.lines()).filter_map(|line| {
        let fields: Vec<&str> = line.split_whitespace().collect();
        let (address, is_listening, inode) = (fields[1], fields[3] == "0A", fields[9]);
        let is_own = files.contains(&format!("socket:[{inode}]").into());
        (is_listening && is_own).then(|| u16::from_str_radix(port(address), 16).unwrap())
    });
    let children = command("pgrep").args(["-P", &process.to_string()]).output().unwrap().stdout;
    let children = String::from_utf8(children).unwrap();
    own.chain(children.lines().flat_map(|child| listening_ports(child.parse().unwrap()))).collect()
}

/// Whether a gRPC call reaches the server. A scheduler answers that it does not have this one.
async fn answers(port: u16, tls: Option<ClientTlsConfig>) -> bool {
    let endpoint = |scheme: &str| Endpoint::from_shared(format!("{scheme}://127.0.0.1:{port}")).unwrap();
    let endpoint = tls.map_or(endpoint("http"), |tls| endpoint("https").tls_config(tls).unwrap());
    let answer = FlightServiceClient::new(endpoint.connect_lazy()).list_actions(Empty {}).await;
    answer.err().is_none_or(|status| status.code() == Code::Unimplemented)
}

fn answers_http(port: u16) -> bool {
    let (mut stream, mut answer) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), Vec::new());
    stream.write_all(b"GET /healthz HTTP/1.0\r\n\r\n").unwrap();
    // The server may reset the connection.
    stream.read_to_end(&mut answer).ok();
    answer.starts_with(b"HTTP")
}

#[tokio::test]
async fn every_port_answers_the_owner_alone() {
    let ((cluster, _), folder) = (Node::listen("local", &[]), TempDir::new().unwrap());
    let path = Path::new(HOME).join(".keyweld/cluster.pem");
    assert_eq!(path.metadata().unwrap().mode() & 0o777, 0o600);
    let other = Credentials::load_or_create(Some(&folder.path().join("other.pem"))).unwrap();
    let [own, other] = [&path, other.path()].map(|path| fs::read(path).unwrap());
    // The certificate itself is no secret: the servers show it to everyone.
    let anonymous =
        ClientTlsConfig::new().ca_certificate(Certificate::from_pem(&own)).domain_name("keyweld-cluster");
    let holder_of = |pem: &[u8]| Some(anonymous.clone().identity(Identity::from_pem(pem, pem)));

    wait_until("the executors listen", || listening_ports(cluster.0.id()).len() >= 3);
    let ports = listening_ports(cluster.0.id());
    assert_eq!(ports.len(), 3);
    for port in ports {
        assert!(answers(port, holder_of(&own)).await);
        assert!(!answers(port, holder_of(&other)).await);
        assert!(!answers(port, Some(anonymous.clone())).await);
        assert!(!answers(port, None).await);
        assert!(!answers_http(port));
        assert!(answers(port, holder_of(&own)).await);
    }
}

#[test]
fn clients_and_executors_take_a_copy_of_the_credentials_and_no_other_file() {
    let folder = TempDir::new().unwrap();
    let [original, copy, other] =
        ["new/cluster.pem", "copy.pem", "other.pem"].map(|name| folder.path().join(name));
    let (_scheduler, url) = Node::listen("scheduler", &["--credentials", text(&original)]);
    let client = ["--scheduler", &url, "--credentials", text(&copy)];
    let error = sql_error(&client, "select 1");
    assert!(error.contains(text(&copy)) && error.contains("No such file"), "{error}");

    fs::copy(&original, &copy).unwrap();
    let _executor = Node::start("executor", &["--scheduler-port", port(&url), "--credentials", text(&copy)]);
    assert_eq!(sql(&client, "select 1 as x"), "x\n1\n");
    // A session cannot turn TLS off.
    assert_eq!(sql(&client, "set ballista.client.use_tls = false; select 1 as x"), "x\n1\n");

    Credentials::load_or_create(Some(&other)).unwrap();
    let error = sql_error(&["--scheduler", &url, "--credentials", text(&other)], "select 1");
    assert!(error.contains(text(&other)) && error.contains("certificate"), "{error}");
    let mut stranger =
        Node::start("executor", &["--scheduler-port", port(&url), "--credentials", text(&other)]);
    assert_eq!(stranger.0.wait().unwrap().code(), Some(1));

    fs::write(&copy, "not PEM").unwrap();
    assert!(sql_error(&client, "select 1").contains("must hold a certificate"));
    fs::copy(&original, &copy).unwrap();
    fs::set_permissions(&copy, Permissions::from_mode(0o640)).unwrap();
    assert!(sql_error(&client, "select 1").contains("chmod 600"));
}
