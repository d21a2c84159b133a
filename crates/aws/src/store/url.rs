//! Where a store is.

use std::fmt;
use std::path::{Path, PathBuf};

use base::text::truncate;

use crate::permission::{Permission, Scope};

/// The value of `--store`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StoreUrl {
    /// `prefix` is empty, or ends with a slash.
    S3 {
        bucket: String,
        prefix: String,
    },
    Directory(PathBuf),
}

impl StoreUrl {
    /// Reads `s3://BUCKET/PREFIX` or an absolute path.
    pub fn parse(text: &str) -> Result<StoreUrl, String> {
        if text.contains("${") || text.contains("{{") {
            return Err("it holds a template's variable that was not filled in".into());
        }
        if text.starts_with('/') {
            return Ok(StoreUrl::Directory(Path::new(text).components().collect()));
        }
        // The text is not quoted, since a URL of another kind may hold a password.
        let Some(rest) = text.strip_prefix("s3://") else {
            return Err("a store is s3://BUCKET/PREFIX or an absolute path".into());
        };
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || ".-".contains(c);
        if !(3..=63).contains(&bucket.len()) || !bucket.chars().all(is_allowed) {
            return Err(
                "a bucket's name has 3 to 63 lower-case letters, digits, dots or hyphens".into(),
            );
        }
        let prefix = prefix.trim_end_matches('/');
        // IAM would take `*` and `?` for wildcards, in the policy that `doctor` prints.
        let is_plain =
            prefix.len() <= 512 && !prefix.starts_with('/') && !prefix.contains(['*', '?']);
        if !is_plain || object_store::path::Path::parse(prefix).is_err() {
            return Err(format!(
                "`{}` is not a prefix such as etcd/production: it must have at most 512 bytes, no \
                 `*` or `?`, and no part that is empty, `.` or `..`",
                truncate(prefix, 80)
            ));
        }
        Ok(StoreUrl::S3 {
            bucket: bucket.into(),
            prefix: if prefix.is_empty() {
                String::new()
            } else {
                format!("{prefix}/")
            },
        })
    }

    /// The URL or the path of one object.
    pub fn join(&self, key: &str) -> String {
        match self {
            StoreUrl::S3 { bucket, prefix } => format!("s3://{bucket}/{prefix}{key}"),
            StoreUrl::Directory(path) => path.join(key).display().to_string(),
        }
    }

    /// Reads the URL or the absolute path of one object, as its directory and its name.
    pub fn parse_object(text: &str) -> Result<(StoreUrl, String), String> {
        let wrong = || "it must be s3://BUCKET/KEY or the absolute path of a file".to_owned();
        let whole = StoreUrl::parse(text).map_err(|_| wrong())?.to_string();
        let (directory, name) = whole.rsplit_once('/').ok_or_else(wrong)?;
        let directory = StoreUrl::parse(&format!("{directory}/")).ok();
        let directory = directory.filter(|_| !text.ends_with('/'));
        Ok((directory.ok_or_else(wrong)?, name.into()))
    }

    /// The IAM action that it takes to read one object here.
    pub fn permission_to_read(&self, key: &str) -> Option<Permission> {
        let object = self.join(key).strip_prefix("s3://")?.into();
        Some(Permission::new(&["s3:GetObject"], Scope::S3(object)))
    }

    /// The IAM actions that it takes to save snapshots here.
    pub fn permissions(&self) -> Vec<Permission> {
        let StoreUrl::S3 { bucket, prefix } = self else {
            return Vec::new();
        };
        let on_objects = &[
            "s3:GetObject",
            "s3:PutObject",
            "s3:DeleteObject",
            "s3:AbortMultipartUpload",
        ];
        let on_bucket = &["s3:ListBucket", "s3:ListBucketMultipartUploads"];
        vec![
            Permission::new(on_bucket, Scope::S3(bucket.clone())),
            Permission::new(on_objects, Scope::S3(format!("{bucket}/{prefix}*"))),
        ]
    }
}

impl fmt::Display for StoreUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.join("").trim_end_matches('/'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_final_slash_changes_nothing() {
        for (text, object) in [
            ("s3://backups", "s3://backups/x"),
            ("s3://backups/", "s3://backups/x"),
            (
                "s3://my.backups/etcd/prod 1//",
                "s3://my.backups/etcd/prod 1/x",
            ),
            ("/var/backups//etcd/", "/var/backups/etcd/x"),
        ] {
            assert_eq!(StoreUrl::parse(text).unwrap().join("x"), object);
        }
    }

    #[test]
    fn anything_else_is_refused_without_quoting_a_password() {
        for text in [
            "backups",
            "./backups",
            "~/backups",
            "https://user:hunter2@host/backups",
            "s3://key:hunter2@backups/etcd",
            "s3://",
            "s3://Backups",
            "s3://backups//etcd",
            "s3://backups/../etcd",
            "s3://backups/etcd/*",
            "s3://backups/${AWS::StackName}",
        ] {
            assert!(!StoreUrl::parse(text).unwrap_err().contains("hunter2"));
        }
    }
}
