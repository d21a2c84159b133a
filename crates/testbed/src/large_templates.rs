//! Templates that are built to make a careless reader slow or greedy. At `scale` 10 each is about ten
//! times as large as at 1.

use serde_json::{Map, Value, json};

const SIGNAL: &str =
    "cfn-signal -e $? --stack ${AWS::StackName} --region ${AWS::Region} --resource";

fn instance(user_data: Value) -> Value {
    json!({
        "Type": "AWS::EC2::Instance",
        "CreationPolicy": {"ResourceSignal": {"Timeout": "PT20M"}},
        "Properties": {"UserData": {"Fn::Base64": user_data}},
    })
}

fn script(lines: &str, resource: &str) -> Value {
    json!({"Fn::Sub": format!("#!/bin/bash\n{lines}\n{SIGNAL} {resource}\n")})
}

fn numbered(count: usize, resource: impl Fn(&str) -> Value) -> Map<String, Value> {
    let names = (0..count).map(|number| format!("Node{number}"));
    names.map(|name| (name.clone(), resource(&name))).collect()
}

/// Each with its description.
pub fn all(scale: usize) -> Vec<(&'static str, String)> {
    let booting = |lines: String| json!({"Resources": {"Node": instance(script(&lines, "Node"))}});
    let repeated = |count: usize, line: &dyn Fn(usize) -> String| {
        booting((0..count * scale).map(line).collect())
    };

    let mut groups = numbered(5 * scale, |_| {
        let template = json!({"LaunchTemplateId": {"Ref": "Launch"}});
        json!({
            "Type": "AWS::AutoScaling::AutoScalingGroup",
            "CreationPolicy": {"ResourceSignal": {"Timeout": "PT20M"}},
            "Properties": {"MinSize": 1, "MaxSize": 1, "LaunchTemplate": template},
        })
    });
    let copies = format!("A={}\necho {}", "a".repeat(4000), "$A".repeat(6000));
    let data = json!({"UserData": {"Fn::Base64": script(&copies, "Node0")}});
    groups.insert(
        "Launch".into(),
        json!({"Type": "AWS::EC2::LaunchTemplate", "Properties": {"LaunchTemplateData": data}}),
    );

    let lookups = vec![json!({"Fn::FindInMap": ["Map", "a", "b"]}); 1000 * scale];
    let mapping = json!({"Map": {"a": {"b": {"k".repeat(50_000 * scale): 1}}}});

    let mut multiplied = json!(",".repeat(10 * scale));
    for _ in 0..6 {
        multiplied = json!({"Fn::Sub": ["${a}".repeat(10), {"a": multiplied}]});
    }
    let signalling = |name: &str| {
        instance(script(
            &format!("setup\n{SIGNAL} {name}\n").repeat(19),
            name,
        ))
    };
    [
        (
            "Groups that share user data with many `$A`",
            json!({"Resources": groups}),
        ),
        (
            "A long key in a mapping that is read often",
            json!({"Mappings": mapping, "Resources": {"Node": instance(json!(lookups))}}),
        ),
        (
            "`Fn::Split` of a multiplied `Fn::Sub`",
            json!({"Resources": {"Node": instance(json!({"Fn::Split": [",", multiplied]}))}}),
        ),
        (
            "Instances with 20 signals each",
            json!({"Resources": numbered(45 * scale, signalling)}),
        ),
        (
            "A long script",
            repeated(400, &|number| format!("dnf install -y package{number}\n")),
        ),
        (
            "Many branches",
            repeated(30, &|number| {
                format!(
                    "if [ -f /{number} ]; then V{}=a{number}; setup; fi\n",
                    number % 30
                )
            }),
        ),
        (
            "Many variables",
            repeated(500, &|number| format!("V{number}=a; setup\n")),
        ),
        (
            "A variable that doubles",
            booting(format!("A=a\n{}", "A=$A$A\n".repeat(10 * scale))),
        ),
        (
            "Functions that each call the next twice",
            repeated(10, &|number| {
                format!(
                    "f{number}() {{ f{0}; f{0}; }}\n{1}",
                    number + 1,
                    if number == 10 * scale - 1 { "f0" } else { "" }
                )
            }),
        ),
        (
            "A long pipeline",
            booting(format!(
                "echo {}{}",
                "a".repeat(6000 * scale),
                "|grep a|tee -a /a.toml".repeat(10 * scale)
            )),
        ),
        (
            "Nested substitutions",
            booting(format!(
                "{}{}",
                "\"$(a ".repeat(100 * scale),
                ")\"".repeat(100 * scale)
            )),
        ),
    ]
    .map(|(name, template)| (name, template.to_string()))
    .into()
}
