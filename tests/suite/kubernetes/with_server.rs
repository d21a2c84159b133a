//! Against a real API server, with no more rights than a kubelet has.

use serde_json::json;
use testbed::{Agent, Aws, Boot, Image, Kubernetes, Ran, Running, Scratch, eventually, repository};

use super::check;

const ROTATING: &str = "client-certificate: current.pem, client-key: current.pem";
const DAEMON: &str = "[Service] | ExecStart=/bin/sleep 1d";
const READY: (&str, &str, &str) = ("Ready", "True", "");

/// The path of a kubeconfig with a certificate for this Node.
fn kubeconfig_of(kubernetes: &Kubernetes, files: &Scratch, name: &str) -> String {
    files.write("current.pem", kubernetes.kubelet_pem(name, 365));
    files.write("kubeconfig", kubernetes.kubeconfig(ROTATING))
}

/// The block in this language under a heading of the Kubernetes page.
fn documented(heading: &str, language: &str) -> String {
    let page = std::fs::read_to_string(repository().join("docs/kubernetes.md")).unwrap();
    let section = page.split_once(&format!("## {heading}\n")).unwrap().1;
    let block = section.split_once(&format!("```{language}\n")).unwrap().1;
    block.split_once("```").unwrap().0.into()
}

#[test]
#[ignore = "needs root and kube-apiserver: run `make test`"]
fn a_node_is_ready_only_after_every_step_of_its_start() {
    let (kubernetes, files) = (Kubernetes::shared(), Scratch::new());
    let config = kubeconfig_of(&kubernetes, &files, "n1");
    let is_pending = |flags, reason| {
        check(&config, flags)
            .exits(1)
            .finds("kube-node", "pending", reason)
    };
    is_pending("", "Node n1 is not registered");
    kubernetes.register("n1");
    is_pending("", "its kubelet has posted no status");
    kubernetes.post_status("n1", &[("Ready", "False", "cni plugin not initialized")]);
    is_pending("", "Node n1 is not Ready: cni plugin not initialized");
    kubernetes.post_status(
        "n1",
        &[("Ready", "Unknown", "Kubelet stopped posting node status.")],
    );
    is_pending("", "is not Ready: Kubelet stopped posting");
    kubernetes.post_status(
        "n1",
        &[READY, ("NetworkUnavailable", "True", "no route yet")],
    );
    is_pending("", "its network is unavailable: no route yet");
    kubernetes.post_status("n1", &[READY, ("NetworkUnavailable", "False", "")]);
    is_pending(
        "",
        "still has the start-up taint node.kubernetes.io/not-ready",
    );
    is_pending(
        "--kube-startup-taints default,example.com/warming",
        "not-ready",
    );
    check(&config, "--kube-startup-taints none").exits(0);

    kubernetes.set_taints("n1", &["node.cluster.x-k8s.io/uninitialized"]);
    is_pending("", "start-up taint node.cluster.x-k8s.io/uninitialized");

    kubernetes.set_taints(
        "n1",
        &[
            "node-role.kubernetes.io/control-plane",
            "example.com/warming",
        ],
    );
    check(&config, "")
        .exits(0)
        .finds("kube-node", "ready", "Node n1 is Ready")
        .says("tolerate node-role.kubernetes.io/control-plane:NoSchedule, example.com/warming:NoSchedule");
    is_pending(
        "--kube-startup-taints example.com/warming=yes:NoSchedule",
        "taint example.com/warming",
    );

    kubernetes.patch_status("n1", json!({"nodeInfo": {"bootID": "an-earlier-boot"}}));
    is_pending("", "is Ready from an earlier boot");

    kubernetes.post_status("n1", &[READY, ("DiskPressure", "True", "low on disk")]);
    let held =
        json!({"spec": {"unschedulable": true}, "metadata": {"finalizers": ["example.com/hold"]}});
    kubernetes.call("PATCH", "/api/v1/nodes/n1", held);
    check(&config, "")
        .exits(0)
        .says("cordoned")
        .says("DiskPressure: low on disk");
    kubernetes.call("DELETE", "/api/v1/nodes/n1", json!({}));
    is_pending("", "is being deleted");
}

#[test]
#[ignore = "needs root and kube-apiserver: run `make test`"]
fn a_token_gives_the_name_and_a_refusal_is_unknown() {
    let (kubernetes, files) = (Kubernetes::shared(), Scratch::new());
    kubernetes.add_ready_node("by-token");
    files.write("token", "token-of-by-token\n");
    let with = |user, flags| {
        check(
            &files.write("kubeconfig", kubernetes.kubeconfig(user)),
            flags,
        )
    };
    for user in ["token: token-of-by-token", "tokenFile: token"] {
        with(user, "").exits(0).says("Node by-token is Ready");
    }
    with("token: wrong", "")
        .exits(3)
        .says("rejects the credential in");
    with("token: token-of-by-token", "--kube-node-name another")
        .exits(3)
        .says("answered 403");
    with("token: admin", "")
        .exits(3)
        .says("that of admin")
        .says("--kube-node-name");
    with("token: admin", "--kube-node-name By-Token").exits(0);

    let by_loopback = kubernetes
        .kubeconfig("token: token-of-by-token")
        .replace("10.9.0.1", "127.0.0.1");
    check(&files.write("kubeconfig", &by_loopback), "")
        .exits(3)
        .says("`tls-server-name`");
    let named = by_loopback.replace("server:", "tls-server-name: kubernetes, server:");
    check(&files.write("kubeconfig", named), "").exits(0);
}

#[test]
#[ignore = "needs root and kube-apiserver: run `make test`"]
fn the_kubeconfig_and_its_certificate_are_read_at_each_poll() {
    let (kubernetes, files) = (Kubernetes::shared(), Scratch::new());
    kubernetes.add_ready_node("rotated");
    let config = files.path("kubeconfig");
    let mut waiting = Agent::new().spawn(&format!(
        "check --config /dev/null --timeout 80 --kubeconfig {config}"
    ));
    waiting.wait_for_log("kubeconfig does not exist");
    kubeconfig_of(&kubernetes, &files, "first");
    waiting.wait_for_log("Node first is not registered");
    let next = files.write("next.pem", kubernetes.kubelet_pem("rotated", 3));
    std::os::unix::fs::symlink(next, files.path("link")).unwrap();
    std::fs::rename(files.path("link"), files.path("current.pem")).unwrap();
    waiting
        .wait()
        .exits(0)
        .says("current.pem expires within 3 days");
}

#[test]
#[ignore = "needs root and kube-apiserver: run `make test`"]
fn a_plugins_token_is_kept_until_it_expires_or_is_rejected() {
    let (kubernetes, files) = (Kubernetes::shared(), Scratch::new());
    kubernetes.add_ready_node("by-plugin");
    let script = "#!/bin/sh\ncd \"$(dirname \"$0\")\"; echo \"$1 $FROM_ENV $KUBERNETES_EXEC_INFO\" >>runs\n\
                  echo a warning >&2; cat \"$(wc -l <runs).json\" 2>/dev/null || cat 1.json";
    files.write_with_mode("plugin", script, 0o755);
    let exec = "exec: {apiVersion: client.authentication.k8s.io/v1beta1, command: ./plugin, \
                args: [get-token], env: [{name: FROM_ENV, value: set}], provideClusterInfo: true}";
    let config = files.write("kubeconfig", kubernetes.kubeconfig(exec));
    let token = |token: &str, year: u32| json!({"token": token, "expirationTimestamp": format!("{year}-01-01T00:00:00Z")});
    let count_runs = |statuses: &[serde_json::Value], flags| {
        for (run, status) in statuses.iter().enumerate() {
            files.write(
                &format!("{}.json", run + 1),
                json!({"status": status}).to_string(),
            );
        }
        files.write("runs", "");
        check(&config, &format!("--timeout 80 {flags}")).exits(0);
        files.read("runs").lines().count()
    };
    let (fresh, expired) = (
        token("token-of-by-plugin", 2999),
        token("token-of-by-plugin", 2000),
    );
    assert_eq!(
        count_runs(std::slice::from_ref(&fresh), "--stable-for 1"),
        1
    );
    let first_run = files.read("runs");
    for expected in [
        "get-token set {",
        "client.authentication.k8s.io/v1beta1",
        "https://10.9.0.1:6443",
    ] {
        assert!(first_run.contains(expected), "{first_run}");
    }
    let pem = kubernetes.kubelet_pem("by-plugin", 365);
    assert_eq!(
        count_runs(
            &[json!({"clientCertificateData": pem, "clientKeyData": pem})],
            ""
        ),
        1
    );
    assert_eq!(count_runs(&[expired, fresh.clone()], "--stable-for 1"), 2);
    assert_eq!(count_runs(&[token("revoked", 2999), fresh], ""), 2);
}

#[test]
#[ignore = "needs root and kube-apiserver: run `make test`"]
fn the_kubeadm_recipe_signals_once_the_node_is_ready() {
    let kubernetes = Kubernetes::shared();
    let (aws, image) = (Aws::start(), Image::new());
    kubernetes.install_certificates(&image);
    image
        .with_agent(&aws, &documented("kubeadm", "toml"))
        .file(
            "/etc/cfn-ready/config.d/test.toml",
            "[etcd]\nsize = 1\n[run]\nstable-for = 0",
        )
        .file(
            "/etc/kubernetes/kubelet.conf",
            kubernetes.files.read("kubelet.conf"),
        )
        .enabled("containerd", DAEMON)
        .enabled("kubelet", DAEMON);
    let boot = image.boot();
    eventually("it awaits the Node", || {
        boot.console().contains("Node cp1 is not registered")
    });
    assert!(!boot.agent_has_ended());
    kubernetes.add_ready_node("cp1");
    assert_eq!(boot.agent_exit(), 0, "{}", boot.console());
    assert_eq!(aws.effects(), ["stack SUCCESS"]);

    boot.agent()
        .run("check --config /dev/null --http https://127.0.0.1:6443/readyz --http-cacert /etc/kubernetes/pki/ca.crt")
        .exits(3)
        .says("not valid for name 127.0.0.1; it is for ")
        .says("10.96.0.1, 10.9.0.1; give one of those with --http-server-name");
}

#[test]
#[ignore = "needs root and kube-apiserver: run `make test`"]
fn the_eks_recipe_runs_its_plugin_in_the_shipped_unit_and_other_usual_paths_are_found() {
    let kubernetes = Kubernetes::shared();
    kubernetes.add_ready_node("by-plugin-anew");
    let (aws, image) = (Aws::start(), Image::new());
    let ca = "/etc/kubernetes/pki/ca.crt";
    let exec = r#"exec: {apiVersion: client.authentication.k8s.io/v1beta1, command: echo,
                  args: ['{"status": {"token": "token-of-by-plugin-anew"}}']}"#;
    let config = kubernetes
        .kubeconfig(exec)
        .replace(&kubernetes.files.path("pki/ca.crt"), ca);
    kubernetes.install_certificates(&image);
    image
        .with_agent(&aws, &documented("EKS", "toml"))
        .file("/etc/cfn-ready/config.d/test.toml", "[run]\nstable-for = 0")
        .file("/etc/staged", config)
        .enabled("containerd", DAEMON)
        .enabled("kubelet", DAEMON);
    let boot = image.boot();
    eventually("it awaits the file", || {
        boot.console().contains("no kubeconfig yet")
    });
    boot.shell("install -Dm600 /etc/staged /var/lib/kubelet/kubeconfig");
    assert_eq!(boot.agent_exit(), 0, "{}", boot.console());

    let line = "check --config /dev/null --kube-node";
    boot.agent_as_nobody()
        .run(line)
        .exits(3)
        .says("permission denied; run as root");
    for distribution in ["k3s", "rke2"] {
        boot.shell(&format!(
            "rm -rf /var/lib/kubelet /var/lib/rancher; \
             install -D /etc/staged /var/lib/rancher/{distribution}/agent/kubelet.kubeconfig"
        ));
        boot.agent().run(line).exits(0);
    }
}

/// What the binary writes on this host to a terminal of 80 columns, without colour.
fn on_terminal(boot: &Boot, flags: &str) -> Ran {
    let line = format!("stty cols 80; {} check {flags}", boot.agent().line());
    let script = boot
        .agent()
        .env("NO_COLOR", "1")
        .through(["script", "-qec"]);
    Running::start(script.command(&[line, "/dev/null".into()])).wait()
}

#[test]
#[ignore = "needs root and kube-apiserver: run `make test`"]
fn a_bare_check_on_a_sick_kubeadm_node_reads_well_in_80_columns() {
    let (kubernetes, image) = (Kubernetes::start(), Image::new());
    kubernetes.install_certificates(&image);
    let manifest = "spec: {containers: [{name: etcd, command: [etcd, --name=m0, --client-cert-auth=true, \
                    '--advertise-client-urls=https://10.9.0.1:2379', \
                    --trusted-ca-file=/etc/kubernetes/pki/etcd/ca.crt]}]}";
    let fails =
        |words| format!("[Service] | Type=oneshot | ExecStart=/bin/sh -c 'echo {words}; exit 1'");
    image
        .file("/etc/kubernetes/manifests/etcd.yaml", manifest)
        .file(
            "/etc/kubernetes/kubelet.conf",
            kubernetes.files.read("kubelet.conf"),
        )
        .enabled(
            "format-the-data-volume-for-containerd",
            &fails("no device /dev/nvme1n1"),
        )
        .enabled("pull-images", &fails("the registry does not answer"));
    kubernetes.register("cp1");
    let message = "container runtime network not ready: NetworkReady=false \
                   reason:NetworkPluginNotReady message:Network plugin returns error: cni plugin not initialized";
    kubernetes.post_status(
        "cp1",
        &[
            ("Ready", "False", message),
            ("DiskPressure", "True", "kubelet has disk pressure"),
        ],
    );
    let boot = image.boot();
    let read = |code| {
        let ran = on_terminal(&boot, "").exits(code);
        let is_too_wide = |line: &&str| line.len() > 80;
        assert_eq!(ran.stdout.lines().find(is_too_wide), None, "{ran}");
        ran
    };
    read(1)
        .says("2 units are not ready")
        .says("Node cp1 is not Ready")
        .says("next: journalctl -b -u kubelet.service")
        .says("found through /etc/kubernetes/kubelet.conf")
        .says("next: journalctl -b -u format-the-data-volume-for-containerd.service\r\n")
        .says("next: journalctl -b -u pull-images.service\r\n");

    boot.shell("systemctl reset-failed");
    boot.agent().json("check").exits(0).never_says("kube-node");
    boot.agent()
        .json("check --discover")
        .exits(1)
        .finds("kube-node", "pending", "cni plugin");
    boot.shell("chmod 600 /etc/kubernetes/kubelet.conf /etc/kubernetes/pki/etcd/*.key");
    boot.agent_as_nobody()
        .run("check")
        .exits(0)
        .says("not checked: cannot read /etc/kubernetes/kubelet.conf");

    kubernetes.lose_quorum();
    read(0).says("but these advisory checks do not hold: etcd, kube-node");

    boot.shell("rm -r /etc/kubernetes");
    boot.agent().run("check").never_says("kube-node");
    let discover = || boot.agent().json("check --discover");
    discover().finds("kube-node", "ready", "no kubelet runs");
    boot.shell("cp /bin/sleep /var/kubelet; systemd-run --service-type exec /var/kubelet 1d");
    discover().finds("kube-node", "pending", "no kubeconfig yet");
}
