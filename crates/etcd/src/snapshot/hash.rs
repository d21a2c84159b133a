//! Checks the SHA-256 with which a snapshot file ends, in one pass over the file.

use base::text::hex;
use ring::digest::{Context, SHA256};

use crate::client::snapshot::HASH_BYTES;

/// Is fed a snapshot file piece by piece.
pub struct HashCheck {
    /// Of all but `tail`.
    context: Context,
    /// The last bytes so far, which may turn out to be the hash.
    tail: Vec<u8>,
}

impl HashCheck {
    pub fn new() -> HashCheck {
        HashCheck {
            context: Context::new(&SHA256),
            tail: Vec::new(),
        }
    }

    pub fn update(&mut self, piece: &[u8]) {
        let (body, end) = piece.split_at(piece.len().saturating_sub(HASH_BYTES));
        let pushed_out = (self.tail.len() + end.len()).saturating_sub(HASH_BYTES);
        self.context
            .update(self.tail.drain(..pushed_out).as_slice());
        self.context.update(body);
        self.tail.extend_from_slice(end);
    }

    /// The SHA-256 of the whole file in hex, or `None` if the file does not end with the right hash.
    pub fn finish(mut self) -> Option<String> {
        if self.context.clone().finish().as_ref() != self.tail {
            return None;
        }
        self.context.update(&self.tail);
        let digest = self.context.finish();
        Some(hex(digest.as_ref()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(file: &[u8], piece_bytes: usize) -> Option<String> {
        let mut check = HashCheck::new();
        file.chunks(piece_bytes).for_each(|p| check.update(p));
        check.finish()
    }

    #[test]
    fn only_a_whole_file_passes_however_it_is_split() {
        let data: Vec<u8> = (0..200).collect();
        let file = [&data, ring::digest::digest(&SHA256, &data).as_ref()].concat();
        let whole = format!("{:?}", ring::digest::digest(&SHA256, &file));
        for piece_bytes in 1..=file.len() {
            let hash = check(&file, piece_bytes).unwrap();
            assert_eq!(format!("SHA256:{hash}"), whole);
        }
        for at in 0..file.len() {
            let mut flipped = file.clone();
            flipped[at] ^= 1;
            assert_eq!(check(&flipped, 50), None);
            assert_eq!(check(&file[..at], 50), None);
        }
    }
}
