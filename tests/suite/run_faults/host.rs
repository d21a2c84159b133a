//! The host itself is in trouble: pipes, mounts, descriptors, name servers and late files.

use std::net::UdpSocket;

use nix::sys::signal::Signal;
use testbed::{
    Agent, Aws, Pki, Reply, Running, Scratch, Server, binary, closed_port, eventually,
    require_isolation,
};

#[test]
fn a_full_pipe_keeps_back_neither_the_signal_nor_the_exit() {
    for flags in ["--file /", "--file /no/such/file"] {
        let aws = Aws::start();
        let fifo = aws.disk.path("pipe");
        // `dd` stops when the pipe, which nobody reads, takes no more.
        let script = format!(
            "mkfifo {fifo}; exec 9<>{fifo}; dd if=/dev/zero of={fifo} bs=1 oflag=nonblock 2>/dev/null; \
             exec \"$@\" >{fifo} 2>&1"
        );
        let agent = aws.agent().behind(["sh", "-c", &script, "sh"]);
        let run = agent.spawn(&aws.run_line(flags));
        if flags == "--file /" {
            eventually("the signal", || aws.effects() == ["stack SUCCESS"]);
        } else {
            eventually("the first request", || !aws.server.requests().is_empty());
        }
        run.signal(Signal::SIGTERM);
        assert!([0, 3].contains(&run.wait().code));
    }
}

fn spawn_with_hung_mount(aws: &Aws, flags: &str) -> Running {
    spawn_line_with_hung_mount(aws, &aws.run_line(flags))
}

/// Starts a command where every access below `HUNG` in its line blocks: a FUSE mount with no server.
fn spawn_line_with_hung_mount(aws: &Aws, line: &str) -> Running {
    let directory = aws.disk.path("hung");
    let script = format!(
        "mkdir {directory}; exec 9<>/dev/fuse; \
         mount -i -t fuse -o fd=9,rootmode=40000,user_id=0,group_id=0 hung {directory} && exec \"$@\""
    );
    aws.agent()
        .behind(["unshare", "--mount", "sh", "-c", &script, "sh"])
        .spawn(&line.replace("HUNG", &directory))
}

#[test]
#[ignore = "needs root and /dev/fuse: run `make test`"]
fn a_hung_mount_keeps_back_no_signal() {
    require_isolation();
    let https = format!("https://127.0.0.1:{}", closed_port());
    let cases = [
        ("--file / --state-dir HUNG/state".into(), "stack SUCCESS"),
        ("--timeout 1 --file HUNG/up".into(), "stack FAILURE"),
        (
            format!("--timeout 1 --http {https} --http-cacert HUNG/ca.crt"),
            "stack FAILURE",
        ),
        (
            format!("--timeout 1 --etcd {https} --etcd-cacert HUNG/ca.crt"),
            "stack FAILURE",
        ),
    ];
    let runs = cases.map(|(flags, effect): (String, _)| {
        let aws = Aws::start();
        (spawn_with_hung_mount(&aws, &flags), aws, effect)
    });
    for (run, aws, effect) in runs {
        let ran = run.wait().says("/hung");
        assert_eq!(aws.effects(), [effect], "{ran}");
    }
}

#[test]
#[ignore = "needs root and /dev/fuse: run `make test`"]
fn sigterm_ends_an_agent_that_waits_on_a_hung_mount() {
    require_isolation();
    let aws = Aws::start();
    let mut run = spawn_with_hung_mount(&aws, "--file HUNG/up --state-dir HUNG/state");
    run.wait_for_log("/hung/up");
    run.signal(Signal::SIGTERM);
    run.wait().exits(3);
    assert!(aws.effects().is_empty());
}

#[test]
#[ignore = "needs root and /dev/fuse: run `make test`"]
fn a_configuration_on_a_hung_mount_ends_the_other_commands_with_its_cause() {
    require_isolation();
    let runs = ["check", "gate", "config", "lock", "unlock", "leave", "join"].map(|verb| {
        let (aws, line) = (Aws::start(), format!("{verb} --config HUNG/config.toml"));
        (spawn_line_with_hung_mount(&aws, &line), aws)
    });
    for (run, aws) in runs {
        let ran = run.wait().exits(2).says("/hung/config.toml");
        ran.says("its file system does not answer");
        assert!(aws.server.requests().is_empty());
    }
}

#[test]
fn many_checks_fit_into_few_file_descriptors() {
    let server = Server::start(|_| Reply::Drop);
    let ports = (0..2000).map(|n| format!("[tcp.t{n}]\naddress = '{}'\n", server.address));
    let commands = (0..600).map(|n| format!("[command.c{n}]\nrun = 'sleep 0.2'\n"));
    for config in [ports.collect::<String>(), commands.collect()] {
        let aws = Aws::start();
        let config = aws.disk.write("c.toml", config);
        aws.agent()
            .behind(["prlimit", "--nofile=1024"])
            .run(&aws.run_line(&format!("--config {config} --timeout 80")))
            .exits(0)
            .never_says("Too many open files");
    }
}

#[test]
#[ignore = "needs root: run `make test`"]
fn a_certificate_that_we_may_not_read_is_unknown_and_no_sign_of_a_quorum() {
    require_isolation();
    let (aws, files) = (Aws::start(), Scratch::new());
    let ca = files.write_with_mode("ca.crt", "", 0o000);
    // Without these capabilities root is refused a file like anyone else.
    let without_rights = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"];
    let flags = "--timeout 0 --etcd https://127.0.0.1:2379 --etcd-require quorum";
    aws.agent()
        .behind(without_rights)
        .run(&aws.run_line(&format!("{flags} --etcd-cacert {ca}")))
        .finds("etcd", "unknown", "ermission denied");
    assert_eq!(aws.effects(), ["stack FAILURE"]);
}

#[test]
fn certificates_are_read_again_at_each_poll() {
    let (pki, unknown_member, aws) = (Pki::new(), Pki::new(), Aws::start());
    let tls = pki.server_for_clients_with_certificates();
    let server = Server::start_at("127.0.0.1:0", tls, |_| Reply::text(200, ""));
    let [ca, cert, key] = ["ca", "cert", "key"].map(|name| aws.disk.path(name));
    let install = |(new_cert, new_key): (String, String)| {
        std::fs::copy(new_key, &key).unwrap();
        std::fs::copy(new_cert, &cert).unwrap();
    };
    // The host's own bundle lacks the CA, and the client certificate is yet to be written.
    std::fs::copy(unknown_member.ca(), &ca).unwrap();
    let flags = format!(
        "--http {} --http-cert {cert} --http-key {key}",
        server.url()
    );
    let mut run = (aws.agent().env("SSL_CERT_FILE", &ca)).spawn(&aws.run_line(&flags));
    run.wait_for_log(&cert);
    install(unknown_member.issue("old"));
    run.wait_for_log("--http-cacert");
    std::fs::copy(pki.ca(), &ca).unwrap();
    run.wait_for_log("--http-cert");
    install(pki.issue("rotated"));
    run.wait().exits(0).signals(&["SUCCESS accepted"]);
}

/// Answers every question for an IPv4 address with 127.0.0.1, and others with no record.
fn serve_names(socket: UdpSocket) {
    let mut packet = [0; 512];
    while let Ok((length, client)) = socket.recv_from(&mut packet) {
        let mut reply = packet[..length].to_vec();
        let is_ipv4 = reply.ends_with(&[0, 1, 0, 1]);
        (reply[2], reply[3], reply[7]) = (0x81, 0x80, u8::from(is_ipv4));
        if is_ipv4 {
            reply.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4, 127, 0, 0, 1]);
        }
        socket.send_to(&reply, client).unwrap();
    }
}

#[test]
#[ignore = "needs root and the static binary: run `make test`"]
fn a_dead_first_name_server_is_outwaited_within_the_checks_own_limit() {
    require_isolation();
    let _dead = UdpSocket::bind("127.0.0.2:53").unwrap();
    let live = UdpSocket::bind("127.0.0.3:53").unwrap();
    std::thread::spawn(move || serve_names(live));
    let (root, server) = (Scratch::new(), Server::start(|_| Reply::text(200, "")));
    root.write(
        "etc/resolv.conf",
        "nameserver 127.0.0.2\nnameserver 127.0.0.3\n",
    );
    root.write_with_mode("cfn-ready", std::fs::read(binary()).unwrap(), 0o755);
    let address = format!("app.test:{}", server.address.port());
    let check = |kind: &str, what: String| format!("[{kind}.app]\n{what}\ntimeout = '30s'\n");
    let checks = check("http", format!("url = 'http://{address}'"))
        + &check("tcp", format!("address = '{address}'"));
    root.write("c.toml", checks);
    Agent::launched_by(["chroot", &root.path(""), "/cfn-ready"])
        .run("check --config /c.toml")
        .exits(0);
}

/// No thread can be started with such a stack, and tokio panics if it gets none.
#[test]
fn a_panic_prints_its_message_and_place_and_aborts() {
    let agent = Aws::start()
        .agent()
        .env("RUST_MIN_STACK", (1_u64 << 60).to_string());
    let ran = agent.run("check --file /").exits(-1);
    let (place, message) = (ran.stderr.split_once(" panicked at "))
        .and_then(|(_, rest)| rest.split_once(": "))
        .unwrap_or_else(|| panic!("{ran}"));
    assert!(
        place.contains(".rs:") && message.contains("thread"),
        "{ran}"
    );
}
