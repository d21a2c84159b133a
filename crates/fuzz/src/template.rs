//! Takes any text through the template check: as user data if it starts like that, and else as a template.

#![cfg_attr(feature = "link", no_main)]

use serde_json::json;

fn check(text: &str) {
    if !text.starts_with("#!") && !text.starts_with("#cloud") {
        cfn_ready::judge_text(text);
        return;
    }
    let template = json!({"Resources": {
        "Handle": {"Type": "AWS::CloudFormation::WaitConditionHandle"},
        "Web": {
            "Type": "AWS::EC2::Instance",
            "CreationPolicy": {"ResourceSignal": {}},
            "Properties": {"UserData": {"Fn::Base64": {"Fn::Sub": text}}},
        },
    }});
    cfn_ready::judge_text(&template.to_string());
}

#[cfg(feature = "link")]
libfuzzer_sys::fuzz_target!(|text: &str| check(text));

/// Without libFuzzer, it takes the input of a past run from standard input.
#[cfg(not(feature = "link"))]
fn main() -> std::io::Result<()> {
    std::io::read_to_string(std::io::stdin()).map(|text| check(&text))
}
