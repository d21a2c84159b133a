//! AWS emulators that others wrote, on loopback in a private network.

use std::net::TcpStream;

use serde_json::{Value, json};

use super::{
    Agent, Running, Scratch, closed_port, eventually, repository, require_isolation, tool,
};

pub struct Emulator {
    port: u16,
    /// The directory of the Python that has it, and botocore with it.
    home: &'static str,
    _process: Running,
    _files: Scratch,
}

impl Emulator {
    pub fn ministack() -> Emulator {
        Emulator::start("ministack", |port| {
            // By default it binds every interface, and removes Docker containers.
            let settings = [
                ("BIND_HOST", "127.0.0.1"),
                ("MINISTACK_HOST", "127.0.0.1"),
                ("SFTP_ENABLED", "0"),
                ("IOT_MTLS_ENABLED", "0"),
            ];
            let program = Agent::launched_by([tool("ministack/bin/ministack")]).envs(settings);
            (
                program
                    .env("DOCKER_HOST", "unix:///nonexistent")
                    .env("GATEWAY_PORT", port.to_string()),
                String::new(),
            )
        })
    }

    pub fn moto() -> Emulator {
        Emulator::start("moto", |port| {
            (
                Agent::launched_by([tool("moto/bin/moto_server")]),
                format!("-H 127.0.0.1 -p {port}"),
            )
        })
    }

    fn start(home: &'static str, launch: impl Fn(u16) -> (Agent, String)) -> Emulator {
        require_isolation();
        let (port, files) = (closed_port(), Scratch::new());
        let (program, line) = launch(port);
        let mut process = program.env("TMPDIR", files.path("")).spawn(&line);
        eventually(&format!("{home} listens"), || {
            assert!(!process.has_ended(), "{}", process.log());
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        Emulator {
            port,
            home,
            _process: process,
            _files: files,
        }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn variables(&self) -> [(&'static str, String); 5] {
        [
            ("AWS_ENDPOINT_URL", self.url()),
            ("AWS_EC2_METADATA_DISABLED", "true".into()),
            ("AWS_REGION", "us-east-1".into()),
            ("AWS_ACCESS_KEY_ID", "test".into()),
            ("AWS_SECRET_ACCESS_KEY", "test".into()),
        ]
    }

    /// One call through botocore.
    #[track_caller]
    pub fn call(&self, service: &str, operation: &str, parameters: Value) -> Value {
        let script = [
            tool(&format!("{}/bin/python", self.home)),
            repository().join("scripts/world/aws_call.py"),
        ];
        let arguments = [service.into(), operation.into(), parameters.to_string()];
        Running::start(
            Agent::launched_by(script)
                .envs(self.variables())
                .command(&arguments),
        )
        .wait()
        .exits(0)
        .report()
    }

    pub fn create_stack(&self, name: &str, resources: Value) {
        let template = json!({"Resources": resources}).to_string();
        self.call(
            "cloudformation",
            "create_stack",
            json!({"StackName": name, "TemplateBody": template}),
        );
    }

    /// A stack whose resource `Node` waits for one signal.
    pub fn create_waiting_stack(&self, name: &str) {
        let policy = json!({"ResourceSignal": {"Count": 1, "Timeout": "PT20M"}});
        self.create_stack(
            name,
            json!({"Node": {"Type": "AWS::CloudFormation::WaitCondition", "CreationPolicy": policy}}),
        );
    }

    pub fn stack_status(&self, name: &str) -> String {
        let stacks = self.call(
            "cloudformation",
            "describe_stacks",
            json!({"StackName": name}),
        );
        stacks["Stacks"][0]["StackStatus"].as_str().unwrap().into()
    }

    /// The status, once the stack has stopped changing.
    pub fn final_status(&self, name: &str) -> String {
        eventually("the stack settles", || {
            !self.stack_status(name).ends_with("IN_PROGRESS")
        });
        self.stack_status(name)
    }
}
