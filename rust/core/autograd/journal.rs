//! Taking back what a function did to tensors older than itself, so that activation checkpointing can run it twice.

use super::Tensor;
use crate::Result;
use crate::array::{Array, Dims, next_era};
use rustc_hash::FxHashSet;
use std::cell::RefCell;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

thread_local! {
    static OPEN: RefCell<Vec<Journal>> = const { RefCell::new(Vec::new()) };
}

#[derive(Clone)]
enum Change {
    /// An edit in place, with the storage's version before it, and when the journal was closed.
    Written { target: Array, old: Array, before: u64, after: u64 },
    /// An assignment to `data`.
    Replaced { tensor: Tensor, old: Array },
}

#[derive(Default)]
struct Log {
    changes: Vec<Change>,
    /// The storage, offset, shape and strides of each target, since only its first values are needed.
    written: FxHashSet<(usize, usize, Dims, Dims)>,
}

/// The old values of what this thread changes between `open` and `close`.
#[derive(Clone)]
#[doc(hidden)]
pub struct Journal {
    era: u64,
    log: Arc<Mutex<Log>>,
}

impl Journal {
    pub fn open() -> Self {
        let journal = Self { era: next_era(), log: Arc::default() };
        OPEN.with_borrow_mut(|open| open.push(journal.clone()));
        journal
    }

    fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn close(&self) {
        OPEN.with_borrow_mut(|open| open.retain(|journal| journal.era != self.era));
        for change in &mut self.log().changes {
            if let Change::Written { target, after, .. } = change {
                *after = target.version();
            }
        }
    }

    /// Puts the old values back. Versions go back too, so that a value that was saved then is valid again.
    pub fn undo(&self) -> Result<()> {
        let changes = self.log().changes.clone();
        changes.into_iter().rev().try_for_each(|change| match change {
            Change::Written { target, old, before, .. } => {
                note_write(&target)?;
                // The version goes back last, since a GPU's gate knows an edit in place by it.
                target.mark_written();
                target.assign(&old).map(|()| target.set_version(before))
            }
            Change::Replaced { tensor, old } => tensor.set_array(old),
        })
    }

    /// After `undo` and a second run, forgets the changes that it did not make again. Returns whether there were any.
    pub fn forget_unrepeated(&self) -> bool {
        let is_unrepeated = |change: &mut Change| match change {
            Change::Written { target, after, .. } => target.version() != *after,
            Change::Replaced { tensor, old } => tensor.array().shares_storage(old),
        };
        // They may own foreign objects, which must not be dropped under the lock.
        let forgotten: Vec<_> = self.log().changes.extract_if(.., is_unrepeated).collect();
        !forgotten.is_empty()
    }
}

/// The open journals that are younger than the array's memory.
fn watching(array: &Array) -> Vec<Journal> {
    OPEN.with_borrow(|open| open.iter().filter(|journal| array.era() < journal.era).cloned().collect())
}

/// Comes before an edit in place.
pub(super) fn note_write(target: &Array) -> Result<()> {
    for journal in watching(target) {
        let place = (target.storage_id(), target.offset(), target.shape().into(), target.strides().into());
        if journal.log().written.insert(place) {
            let (old, version) = (target.copy()?, target.version());
            let change = Change::Written { target: target.clone(), old, before: version, after: version };
            journal.log().changes.push(change);
        }
    }
    Ok(())
}

/// Comes before a tensor gets other memory.
pub(super) fn note_replacement(tensor: &Tensor) {
    let old = tensor.array();
    for journal in watching(&old) {
        journal.log().changes.push(Change::Replaced { tensor: tensor.clone(), old: old.clone() });
    }
}
