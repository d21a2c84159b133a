//! The model of the state directory, on a disk that works, is read-only or hangs.

use base::{DamagedRecord, Memory, StateChange, StoredSignal};

use super::history::Disk;

pub struct Store {
    disk: Disk,
    memory: Memory,
    /// It takes its calls in order, and is busy until then.
    free_at: u64,
}

impl Store {
    pub fn new(disk: Disk) -> Store {
        Store {
            disk,
            memory: Memory::default(),
            free_at: 0,
        }
    }

    /// How long a call that is made now takes.
    pub fn delay(&mut self, now: u64, rng: &mut fastrand::Rng) -> u64 {
        if self.disk == Disk::Hangs {
            return 3000;
        }
        self.free_at = self.free_at.max(now) + rng.u64(1..200);
        self.free_at - now
    }

    /// What a read finds, which comes after the writes that are `queued`.
    pub fn read<'a>(&self, queued: impl Iterator<Item = &'a StateChange>) -> Memory {
        let mut memory = self.memory.clone();
        queued.for_each(|change| apply(&mut memory, change.clone(), self.disk));
        memory
    }

    /// Leaves each record of a signal in place, but unreadable.
    pub fn damage(&mut self) {
        let damaged = self.memory.signals.drain(..).map(|signal| DamagedRecord {
            key: signal.key,
            kind: signal.kind,
            path: signal.path,
        });
        self.memory.damaged.extend(damaged);
    }

    /// Returns the warnings.
    pub fn write(&mut self, changes: Vec<StateChange>) -> Vec<String> {
        for change in changes {
            apply(&mut self.memory, change, self.disk);
        }
        match self.disk {
            Disk::Works => Vec::new(),
            _ => vec!["cannot write".into()],
        }
    }
}

fn apply(memory: &mut Memory, change: StateChange, disk: Disk) {
    match change {
        _ if disk == Disk::Hangs => {}
        StateChange::Member { instance, answer } => memory.member = Some((instance, answer)),
        StateChange::Signal { key, kind, record } => {
            memory
                .signals
                .retain(|signal| (&signal.key, signal.kind) != (&key, kind));
            memory
                .damaged
                .retain(|record| (&record.key, record.kind) != (&key, kind));
            memory.signals.extend(record.map(|record| StoredSignal {
                key,
                kind,
                record,
                time: String::new(),
                path: String::new(),
            }));
        }
    }
}
