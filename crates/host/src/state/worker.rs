//! The state directory behind a thread of its own, so that a hung disk never blocks a signal.
//! Calls take effect in the order in which they are made, whether or not they are awaited.

use std::cell::Cell;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::mpsc;
use std::time::Duration;

use base::{Memory, RecordKey, StateChange, UserDataFailure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};

use super::directory::StateFiles;
use crate::messages::describe;

const CALL_LIMIT: Duration = Duration::from_secs(3);
/// How long to wait for another agent's lock. Its attempt takes less, even if it tries both SigV4
/// and the instance's identity.
const LOCK_LIMIT: Duration = Duration::from_secs(25);

type Job = Box<dyn FnOnce(&mut StateFiles) + Send>;

/// A handle on the state directory. Clones share the one thread.
#[derive(Clone)]
pub struct StateDirectory {
    path: PathBuf,
    jobs: mpsc::Sender<Job>,
    /// The last call timed out, so the next ones get a much shorter limit.
    is_hung: Rc<Cell<bool>>,
}

impl StateDirectory {
    pub fn open(path: PathBuf) -> StateDirectory {
        let (jobs, queue) = mpsc::channel::<Job>();
        let mut directory = StateFiles::new(path.clone());
        // Without the thread, every call fails as one that gets no answer does.
        let _ = std::thread::Builder::new()
            .spawn(move || queue.into_iter().for_each(|job| job(&mut directory)));
        StateDirectory {
            path,
            jobs,
            is_hung: Rc::default(),
        }
    }

    pub fn path(&self) -> &std::path::Path {
        &self.path
    }

    /// The member's last answer and the signals of these keys.
    pub async fn read(&self, keys: Vec<RecordKey>) -> Memory {
        let memory = self.call(move |directory| directory.read(keys)).await;
        memory.unwrap_or_else(|| self.unread())
    }

    /// The same, with every other signal that a scan of the directory finds.
    pub async fn read_all(&self, mut keys: Vec<RecordKey>) -> Memory {
        let call = self.call(move |directory| {
            keys.extend(directory.list_keys());
            directory.read(keys)
        });
        call.await.unwrap_or_else(|| self.unread())
    }

    /// A file whose content its owner defines, and warnings.
    pub async fn load<T: DeserializeOwned + Send + 'static>(
        &self,
        name: &'static str,
    ) -> (Option<T>, Vec<String>) {
        let found = self.call(move |directory| directory.load(name)).await;
        found.unwrap_or_else(|| (None, vec![self.no_answer()]))
    }

    /// Returns a warning if it could not be written.
    pub async fn save(
        &self,
        name: &'static str,
        content: impl Serialize + Send + 'static,
    ) -> Option<String> {
        self.put(name, Some(content)).await
    }

    /// Writes a file, or with `None` removes it. Gives a warning if that could not be done.
    pub fn put<T: Serialize + Send + 'static>(
        &self,
        name: &'static str,
        content: Option<T>,
    ) -> impl Future<Output = Option<String>> + use<T> {
        let call =
            self.call(move |directory| directory.put(name, content, "a restart will not find it"));
        let no_answer = self.no_answer();
        async { call.await.unwrap_or(Some(no_answer)) }
    }

    /// Forgets the member's last answer.
    pub async fn forget_member(&self) {
        self.put::<()>(super::directory::MEMBER_FILE, None).await;
    }

    /// Keeps other agents out until `unlock`, so that one sends and the others find its record.
    /// Returns a warning if it has to go on without the lock.
    pub async fn lock(&self) -> Option<String> {
        let began = Instant::now();
        loop {
            match self.call(StateFiles::try_lock).await {
                Some(Ok(true)) => return None,
                Some(Ok(false)) if began.elapsed() < LOCK_LIMIT => {
                    sleep(Duration::from_millis(20)).await
                }
                Some(Ok(false)) => {
                    return Some(format!(
                        "another cfn-ready process holds {}",
                        self.path.display()
                    ));
                }
                Some(Err(error)) => {
                    return Some(format!(
                        "cannot use {}: {}",
                        self.path.display(),
                        describe(&error)
                    ));
                }
                None => return Some(self.no_answer()),
            }
        }
    }

    pub fn unlock(&self) {
        // The job is queued at once, so there is no need to await it.
        drop(self.call(StateFiles::unlock));
    }

    /// Gives a warning for each change that could not be made.
    pub fn apply(&self, changes: Vec<StateChange>) -> impl Future<Output = Vec<String>> + use<> {
        let call = self.call(|directory| {
            changes
                .into_iter()
                .filter_map(|change| directory.apply(change))
                .collect()
        });
        let no_answer = self.no_answer();
        async { call.await.unwrap_or_else(|| vec![no_answer]) }
    }

    /// The failure of user data that was last noted, of whatever instance, and warnings.
    pub async fn user_data_failure(&self) -> (Option<UserDataFailure>, Vec<String>) {
        let found = self.call(|directory| directory.user_data_failure()).await;
        found.unwrap_or_else(|| (None, vec![self.no_answer()]))
    }

    /// Returns a warning if the change could not be made.
    pub async fn set_user_data_failure(&self, failure: Option<UserDataFailure>) -> Option<String> {
        let call = self.call(|directory| directory.set_user_data_failure(failure));
        call.await.unwrap_or_else(|| Some(self.no_answer()))
    }

    fn unread(&self) -> Memory {
        Memory {
            warnings: vec![self.no_answer()],
            ..Memory::default()
        }
    }

    fn no_answer(&self) -> String {
        format!(
            "cannot use {}: its file system does not answer",
            self.path.display()
        )
    }

    /// Queues the job at once. The result is `None` if it is not done in time.
    fn call<T: Send + 'static, F: FnOnce(&mut StateFiles) -> T + Send + 'static>(
        &self,
        job: F,
    ) -> impl Future<Output = Option<T>> + use<T, F> {
        let (sender, receiver) = oneshot::channel();
        let _ = self
            .jobs
            .send(Box::new(move |directory| drop(sender.send(job(directory)))));
        let is_hung = self.is_hung.clone();
        async move {
            let limit = if is_hung.get() {
                CALL_LIMIT / 30
            } else {
                CALL_LIMIT
            };
            let result = timeout(limit, receiver).await.ok().and_then(Result::ok);
            is_hung.set(result.is_none());
            result
        }
    }
}
