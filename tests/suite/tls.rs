//! Key types, server names and expiry, against OpenSSL's server and against etcd, which is Go's.

use std::net::TcpStream;

use testbed::{
    Agent, Cluster, EtcdSetup, Issued, OpenSsl, Pki, Ran, Reply, Running, Server, closed_port,
    eventually,
};

const LOOPBACK: &str = "IP:127.0.0.1";

fn check(flags: &str) -> Ran {
    Agent::new().json(&format!("check --config /dev/null {flags}"))
}

/// `openssl s_server`, and the flags of a check of it.
fn serve(ca: &Issued, leaf: &Issued, flags: &str) -> (Running, String) {
    let address = format!("127.0.0.1:{}", closed_port());
    let server = Agent::launched_by(["openssl"]).spawn(&format!(
        "s_server -www -accept {address} -cipher ALL:@SECLEVEL=0 -cert {} -key {} {flags}",
        leaf.cert, leaf.key
    ));
    eventually("OpenSSL listens", || TcpStream::connect(&address).is_ok());
    let check = format!(
        "--http https://{address}/ --http-timeout 60 --http-cacert {}",
        ca.cert
    );
    (server, check)
}

/// A cluster whose members serve TLS with these flags, and are not yet known to answer.
fn start_etcd(flags: &[String]) -> Cluster {
    let mut cluster = Cluster::planned(flags.len(), EtcdSetup::default());
    for (member, flags) in flags.iter().enumerate() {
        let url = cluster.url(member).replace("http:", "https:");
        let urls = format!("--listen-client-urls {url} --advertise-client-urls {url}");
        cluster.launch(member, &format!("{urls} {flags}"));
    }
    cluster
}

fn serving(leaf: &Issued) -> String {
    format!("--cert-file {} --key-file {}", leaf.cert, leaf.key)
}

fn await_etcd(flags: &str) -> Ran {
    check(&format!(
        "--etcd https://10.9.0.1:2379 --timeout 80 {flags}"
    ))
    .exits(0)
}

#[test]
#[ignore = "needs root and etcd"]
fn etcd_with_auto_tls_is_ready_since_3_4() {
    let cluster = start_etcd(&["--auto-tls".into()]);
    let cert = cluster.data.path("m0/fixtures/client/cert.pem");
    await_etcd(&format!("--etcd-cacert {cert}"));
    let text = Agent::launched_by(["openssl"]).run(&format!("x509 -text -in {cert}"));
    text.says("P-521");
    check("--etcd https://10.9.0.1:2379")
        .exits(3)
        .says("see --etcd-cacert")
        .never_says("is it http://?");
}

#[test]
#[ignore = "needs root and etcd"]
fn etcd_may_use_every_common_key_type_on_both_sides_since_3_4() {
    let openssl = OpenSsl::new();
    for key in ["rsa:2048", "P-256", "P-384", "P-521", "ed25519"] {
        let ca = openssl.ca(key);
        let leaf = openssl.issue(&ca, key, "IP:10.9.0.1", "");
        let clients = format!("--client-cert-auth --trusted-ca-file {}", ca.cert);
        let _cluster = start_etcd(&[format!("{} {clients}", serving(&leaf))]);
        await_etcd(&format!(
            "--etcd-cacert {} --etcd-cert {} --etcd-key {}",
            ca.cert, leaf.cert, leaf.key
        ))
        .never_says("expires");
    }
}

#[test]
#[ignore = "needs root and etcd"]
fn etcd_takes_a_server_name_and_warns_of_any_members_expiry() {
    let openssl = OpenSsl::new();
    let ca = openssl.ca("P-256");
    let leaves = [
        ("DNS:etcd.test", ""),
        ("DNS:etcd.test", ""),
        ("IP:10.9.0.3", "-days 5"),
    ];
    let flags = leaves.map(|(names, flags)| serving(&openssl.issue(&ca, "P-256", names, flags)));
    let _cluster = start_etcd(&flags);
    let trust = format!("--etcd-cacert {}", ca.cert);
    await_etcd(&format!(
        "{trust} --etcd-server-name etcd.test --etcd-require all"
    ))
    .says("the certificate of 10.9.0.3 expires within 5 days");
    for name in ["", "--etcd-server-name other.test"] {
        check(&format!("--etcd https://10.9.0.1:2379 {trust} {name}"))
            .exits(3)
            .says("it is for etcd.test; give one of those with --etcd-server-name");
    }
}

#[test]
#[ignore = "needs openssl"]
fn a_p521_ca_may_sign_with_any_hash_and_another_cas_signature_is_refused() {
    let openssl = OpenSsl::new();
    let (ca, namesake) = (openssl.ca("P-521"), openssl.ca("P-521"));
    for hash in ["-sha256", "-sha384", "-sha512"] {
        let leaf = openssl.issue(&ca, "P-521", LOOPBACK, hash);
        let (_server, flags) = serve(&ca, &leaf, "");
        check(&flags).exits(0);
        check(&format!("{flags} --http-cacert {}", namesake.cert))
            .exits(3)
            .says("signed by another CA");
    }
}

#[test]
#[ignore = "needs openssl"]
fn an_algorithm_that_we_lack_is_unknown_and_named() {
    let openssl = OpenSsl::new();
    for (ca_key, key, flags, name) in [
        ("P-256", "rsa-pss", "", "its RSA-PSS key"),
        ("P-256", "rsa:1024", "", "its 1024-bit RSA key"),
        ("rsa:1024", "P-256", "", "its CA's 1024-bit RSA key"),
        ("ed448", "P-256", "", "signatures by Ed448"),
        ("P-256", "P-256", "-sha1", "signatures by ECDSA with SHA-1"),
        (
            "P-224",
            "P-256",
            "",
            "signatures by ECDSA with SHA-256 from a P-224 key",
        ),
    ] {
        let ca = openssl.ca(ca_key);
        let (_server, flags) = serve(&ca, &openssl.issue(&ca, key, LOOPBACK, flags), "");
        check(&flags)
            .exits(3)
            .says(&format!("does not support {name}"));
    }
    let ca = openssl.ca("P-256");
    let leaf = openssl.issue(&ca, "P-256", LOOPBACK, "");
    for server_flags in ["-tls1_1", "-groups X448"] {
        let (_server, flags) = serve(&ca, &leaf, server_flags);
        check(&flags)
            .exits(3)
            .says("shares no TLS version or algorithm");
    }
    let (_server, flags) = serve(&ca, &leaf, "");
    let Issued { cert, key } = openssl.issue(&ca, "ed448", LOOPBACK, "");
    check(&format!("{flags} --http-cert {cert} --http-key {key}"))
        .exits(3)
        .says("its certificate's key is Ed448");
}

#[test]
#[ignore = "needs openssl"]
fn a_mismatch_lists_the_names_and_a_server_name_is_asked_for_and_verified() {
    let openssl = OpenSsl::new();
    let ca = openssl.ca("P-256");
    let leaf = openssl.issue(&ca, "P-256", "DNS:cp1,IP:10.96.0.1,IP:fd00::1", "");
    let Issued { cert, key } = openssl.issue(&ca, "P-256", "DNS:by-sni.test", "");
    let second = format!("-servername by-sni.test -cert2 {cert} -key2 {key}");
    let (_server, flags) = serve(&ca, &leaf, &second);
    check(&flags)
        .exits(3)
        .says("not valid for name 127.0.0.1; it is for cp1, 10.96.0.1, fd00::1")
        .says("--http-server-name");
    let named = |name| check(&format!("{flags} --http-server-name {name}"));
    for name in ["cp1", "CP1", "10.96.0.1", "by-sni.test"] {
        named(name).exits(0);
    }
    named("cp2").exits(3).says("not valid for name cp2");
    named("https://cp1")
        .exits(2)
        .says("leave out any scheme and port");
}

#[test]
fn a_server_name_leaves_the_host_header_alone() {
    let pki = Pki::new();
    let tls = pki.server_of_another_name();
    let server = Server::start_at("127.0.0.1:0", tls, |_| Reply::text(200, ""));
    let host = format!("localhost:{}", server.address.port());
    let trust = format!("--http-cacert {} --http-server-name other.test", pki.ca());
    check(&format!("--http https://{host}/ {trust}")).exits(0);
    assert_eq!(server.requests()[0].header("host"), Some(&*host));
}

#[test]
#[ignore = "needs openssl"]
fn a_certificate_that_expires_within_14_days_is_a_warning() {
    let openssl = OpenSsl::new();
    let ca = openssl.ca("P-256");
    let lasting = |days| openssl.issue(&ca, "P-256", LOOPBACK, &format!("-days {days}"));
    let (_server, flags) = serve(&ca, &lasting(14), "");
    check(&flags)
        .exits(0)
        .says("the certificate of 127.0.0.1 expires within 14 days, at 20");
    let (_server, flags) = serve(&ca, &lasting(15), "");
    check(&flags).exits(0).never_says("expires");
    let Issued { cert, key } = lasting(1);
    check(&format!("{flags} --http-cert {cert} --http-key {key}"))
        .exits(0)
        .says(&format!(
            "the client certificate in {cert} expires within 1 day,"
        ));
}

#[test]
#[ignore = "needs openssl"]
fn a_self_signed_certificate_other_than_the_given_one_is_called_so() {
    let openssl = OpenSsl::new();
    let (_server, flags) = serve(&openssl.ca("P-256"), &openssl.ca("P-256"), "");
    check(&flags)
        .exits(3)
        .says("self-signed, and not the certificate that was given");
}

#[test]
#[ignore = "needs openssl"]
fn openssl_with_a_p521_key_needs_tls_1_3() {
    let openssl = OpenSsl::new();
    let ca = openssl.ca("P-256");
    let (_server, flags) = serve(&ca, &openssl.issue(&ca, "P-521", LOOPBACK, ""), "-tls1_2");
    check(&flags)
        .exits(3)
        .says("shares no TLS version or algorithm");
}
