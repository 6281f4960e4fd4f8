use std::ffi::CStr;
use std::ptr;

use ann_sys as sys;

use super::{c_path, check, locked};
use crate::tuning::{Tuning, WorkingCopy};
use crate::{Backend, Error, LevelFilter, Result};

/// The process's one native runtime. With two, the first to go unloads the other's back ends.
pub struct Engine {
    pointer: *mut sys::ann_runtime,
    tuning: Option<WorkingCopy>,
    /// Counted under the lock, so that a new engine cannot start while the last is stopping.
    users: usize,
}

// SAFETY: the runtime belongs to no thread, and is used only under the lock.
unsafe impl Send for Engine {}

/// One user's share of the engine.
pub struct Runtime {
    log_level: LevelFilter,
}

impl Runtime {
    /// `tuning` applies only if this starts the engine.
    pub fn new(tuning: Option<&Tuning>, log_level: LevelFilter) -> Result<Self> {
        let tuning = tuning.cloned().map(WorkingCopy::new).transpose()?;
        let level = tuning.as_ref().map_or(0, |copy| copy.tuning.level.into());
        let file = tuning.as_ref().map(|copy| c_path(copy.path())).transpose()?;
        locked(log_level, |engine| {
            if let Some(engine) = engine {
                engine.users += 1;
            } else {
                let file = file.as_deref().map_or(ptr::null(), CStr::as_ptr);
                let mut pointer = ptr::null_mut();
                // SAFETY: the lock is held, no other runtime lives, and `file` is null or a string.
                unsafe { check(sys::ann_runtime_create(&raw mut pointer, level, file)) }
                    .map_err(Error::Engine)?;
                *engine = Some(Engine { pointer, tuning, users: 1 });
            }
            Ok(Self { log_level })
        })
    }

    pub fn has(&self, backend: Backend) -> bool {
        // SAFETY: the lock is held, and the runtime is alive.
        self.with(|runtime| unsafe { sys::ann_runtime_has_backend(runtime, id(backend).as_ptr()) })
    }

    pub fn is_tuned_as(&self, tuning: &Tuning) -> bool {
        self.engine(|engine| engine.tuning.as_ref().is_some_and(|copy| copy.tuning == *tuning))
    }

    /// Runs `work` under the lock, with the live runtime.
    pub(super) fn with<T>(&self, work: impl FnOnce(*mut sys::ann_runtime) -> T) -> T {
        self.engine(|engine| work(engine.pointer))
    }

    fn engine<T>(&self, work: impl FnOnce(&Engine) -> T) -> T {
        locked(self.log_level, |engine| work(engine.as_ref().expect("it has a user")))
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        let saved = locked(self.log_level, |engine| {
            engine.as_mut()?.users -= 1;
            let Engine { pointer, tuning, .. } = engine.take_if(|engine| engine.users == 0)?;
            // SAFETY: the lock is held, and this was its last user, so no network is left.
            unsafe { sys::ann_runtime_destroy(pointer) };
            tuning.map(WorkingCopy::finish)
        });
        if let Some(Err(error)) = saved {
            tracing::error!(target: "ann", "the tuning data was not saved: {error}");
        }
    }
}

pub(super) fn id(backend: Backend) -> &'static CStr {
    match backend {
        Backend::GpuAcc => c"GpuAcc",
        Backend::CpuAcc => c"CpuAcc",
        Backend::CpuRef => c"CpuRef",
    }
}
