use std::collections::BTreeMap;
use std::ffi::CString;
use std::net::SocketAddrV4;
use std::ptr::{self, NonNull};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use llama_sys::ggml::{self, ggml_backend_dev_t, rpc};

use super::{attempt, catch, device, init, logged_failure};
use crate::rpc::{blame, greet, resolve};
use crate::{DeviceKind, Error, Result};

/// A worker serves one connection at a time, so all models share it.
static OPEN: Mutex<BTreeMap<SocketAddrV4, Weak<Connection>>> = Mutex::new(BTreeMap::new());

struct Connection {
    /// Never computes. Without it, ggml would connect anew for each question, and abort on failure.
    backend: NonNull<ggml::ggml_backend>,
    devices: Vec<ggml_backend_dev_t>,
}

// SAFETY: the back end is only ever freed, on any thread, and devices live as long as the process.
unsafe impl Send for Connection {}
// SAFETY: as above.
unsafe impl Sync for Connection {}

impl Connection {
    fn shared(address: SocketAddrV4) -> Result<Arc<Self>> {
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(connection) = open.get(&address).and_then(Weak::upgrade) {
            return Ok(connection);
        }
        greet(address)?;
        let connection = Arc::new(Self::new(&endpoint(address))?);
        open.insert(address, Arc::downgrade(&connection));
        Ok(connection)
    }

    fn new(endpoint: &CString) -> Result<Self> {
        // SAFETY: the string is terminated, and the barrier turns a failure to connect into an error.
        let backend =
            catch(|out| unsafe { rpc::try_ggml_backend_rpc_init(out, endpoint.as_ptr(), 0) })?;
        let backend = NonNull::new(backend).ok_or_else(logged_failure)?;
        let mut this = Self { backend, devices: Vec::new() };
        // SAFETY: as above. The registry is not null, or there would be no back end.
        unsafe {
            let registry =
                catch(|out| rpc::try_ggml_backend_rpc_add_server(out, endpoint.as_ptr()))?;
            let indices = 0..ggml::ggml_backend_reg_dev_count(registry);
            this.devices
                .extend(indices.map(|index| ggml::ggml_backend_reg_dev_get(registry, index)));
        }
        Ok(this)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // SAFETY: nothing else knows this back end.
        unsafe { ggml::ggml_backend_free(self.backend.as_ptr()) }
    }
}

/// The open connections to a model's workers.
pub struct Workers(Vec<Arc<Connection>>);

impl Workers {
    pub fn connect(addresses: &[String]) -> Result<Self> {
        let mut connections = Vec::new();
        for address in addresses {
            let connection =
                resolve(address).and_then(Connection::shared).map_err(blame(address))?;
            if connections.iter().any(|earlier| Arc::ptr_eq(earlier, &connection)) {
                return Err(Error::InvalidArgument(format!("worker {address} is named twice")));
            }
            connections.push(connection);
        }
        Ok(Self(connections))
    }

    /// Puts their devices before those of a null-terminated list, or before all local GPUs.
    pub(super) fn put_first(&self, list: &mut Option<Vec<ggml_backend_dev_t>>) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        let mut all: Vec<_> = self.0.iter().flat_map(|worker| &worker.devices).copied().collect();
        match list.take() {
            Some(local) => all.extend(local),
            None => {
                all.extend(local_devices(DeviceKind::Gpu)?.into_iter().chain([ptr::null_mut()]))
            }
        }
        // ggml schedules over 16 back ends at most, and the CPU's is one.
        const MOST: usize = 15;
        if all.len() - 1 > MOST {
            return Err(Error::InvalidArgument(format!("a model can use at most {MOST} devices")));
        }
        *list = Some(all);
        Ok(())
    }
}

/// Serves this machine's GPUs, or else its CPU. It returns only when it fails.
pub fn serve(address: SocketAddrV4, threads: usize) -> Result<()> {
    init()?;
    let threads = crate::threads::checked(threads)?;
    let mut devices = Vec::new();
    for kind in [DeviceKind::Gpu, DeviceKind::IntegratedGpu, DeviceKind::Cpu] {
        if devices.is_empty() {
            devices = local_devices(kind)?;
        }
    }
    let (endpoint, count, list) = (endpoint(address), devices.len(), devices.as_mut_ptr());
    // SAFETY: the list has `count` registered devices, and the thread count is in range. What a
    // client then asks for is beyond checking, as the `rpc` module says.
    attempt(|| unsafe {
        rpc::try_ggml_backend_rpc_start_server(endpoint.as_ptr(), ptr::null(), threads, count, list)
    })
}

fn local_devices(kind: DeviceKind) -> Result<Vec<ggml_backend_dev_t>> {
    let all = device::devices()?.into_iter().zip(device::handles());
    Ok(all.filter(|(device, _)| device.kind == kind).map(|(_, handle)| handle).collect())
}

fn endpoint(address: SocketAddrV4) -> CString {
    CString::new(address.to_string()).expect("an address has no NUL")
}
