//! A shard's io_uring. It carries segment writes and readiness of sockets, and the shard sleeps in it.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io;
use std::os::fd::RawFd;
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::time::Duration;

use io_uring::types::{Fd, Timespec};
use io_uring::{EnterFlags, IoUring, cqueue, opcode, squeue};
use slab::Slab;

/// Rings count as locked memory: this size keeps a shard under 64 KiB.
const SUBMISSION_ENTRIES: u32 = 256;
const COMPLETION_ENTRIES: u32 = 1024;
/// Most file systems hand buffered writes to kernel workers. More of them only add context switches.
const KERNEL_WORKERS: u32 = 2;
const IGNORED: u64 = u64::MAX;

/// Hears of every event on a watched descriptor.
pub(crate) trait Observer {
    fn notice(&self, poll_events: i16);
}

enum Slot {
    /// `held` is what the kernel points into. It lives here, so that it outlives a dropped future.
    Running {
        waker: Option<Waker>,
        held: Box<dyn Any>,
        abandoned: bool,
    },
    Done {
        result: i32,
        held: Box<dyn Any>,
    },
    Watch {
        fd: RawFd,
        events: i16,
        observer: Option<Rc<dyn Observer>>,
    },
}

pub(crate) struct Ring {
    ring: RefCell<IoUring>,
    slots: RefCell<Slab<Slot>>,
    /// Entries wait here until the next turn, so that a burst never finds the kernel's queue full.
    queued: RefCell<Vec<squeue::Entry>>,
    completions: Cell<Vec<cqueue::Entry>>,
}

/// `struct io_uring_getevents_arg`.
#[repr(C)]
#[derive(Default)]
struct WaitArgument {
    signal_mask: u64,
    signal_mask_size: u32,
    min_wait_us: u32,
    timeout: u64,
}

impl Ring {
    pub(crate) fn new(worker_cpus: &[usize]) -> io::Result<Self> {
        let mut builder = IoUring::builder();
        builder.setup_cqsize(COMPLETION_ENTRIES);
        // From Linux 6.1, completions can wait for our next turn and need not interrupt the shard.
        let ring = match builder.clone().setup_single_issuer().setup_defer_taskrun().build(SUBMISSION_ENTRIES)
        {
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => builder.build(SUBMISSION_ENTRIES)?,
            other => other?,
        };
        // A filter may allow one of the three system calls and not the next.
        ring.submit()?;
        ring.submitter().register_iowq_max_workers(&mut [KERNEL_WORKERS, 0])?;
        // SAFETY: a `cpu_set_t` is a bit array, for which zero is valid.
        let mut set: libc::cpu_set_t = unsafe { std::mem::zeroed() };
        for &cpu in worker_cpus.iter().filter(|&&cpu| cpu < libc::CPU_SETSIZE as usize) {
            // SAFETY: `cpu` is within the set's size.
            unsafe { libc::CPU_SET(cpu, &mut set) };
        }
        if let Err(error) = ring.submitter().register_iowq_aff(&set) {
            tracing::warn!("the kernel's write workers may run outside the broker's cores: {error}");
        }
        Ok(Self {
            ring: RefCell::new(ring),
            slots: RefCell::default(),
            queued: RefCell::default(),
            completions: Cell::default(),
        })
    }

    /// Runs one operation, and gives `held` back with its result.
    ///
    /// # Safety
    /// Every pointer and descriptor in `entry` must stay valid for as long as `held` is not dropped.
    pub(crate) async unsafe fn run<T: Any>(
        &self,
        entry: squeue::Entry,
        held: Box<T>,
    ) -> (io::Result<u32>, Box<T>) {
        let key = self.slots.borrow_mut().insert(Slot::Running { waker: None, held, abandoned: false });
        self.queued.borrow_mut().push(entry.user_data(key as u64));
        let claim = Claim { ring: self, key };
        poll_fn(|cx| match &mut self.slots.borrow_mut()[key] {
            Slot::Running { waker, .. } => {
                *waker = Some(cx.waker().clone());
                Poll::Pending
            }
            _ => Poll::Ready(()),
        })
        .await;
        std::mem::forget(claim);
        let Slot::Done { result, held } = self.slots.borrow_mut().remove(key) else {
            unreachable!("an operation's slot goes from running to done")
        };
        let result = u32::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result));
        (result, held.downcast().expect("the slot holds what was put in"))
    }

    pub(crate) fn register<T>(&self, call: impl FnOnce(io_uring::Submitter<'_>) -> T) -> T {
        call(self.ring.borrow().submitter())
    }

    /// Reports each new event on `fd` until `unwatch`, which must come before `fd` closes.
    pub(crate) fn watch(&self, fd: RawFd, events: i16, observer: Rc<dyn Observer>) -> usize {
        let key = self.slots.borrow_mut().insert(Slot::Watch { fd, events, observer: Some(observer) });
        self.arm(key, fd, events);
        key
    }

    fn arm(&self, key: usize, fd: RawFd, events: i16) {
        let entry = opcode::PollAdd::new(Fd(fd), events as u32).multi(true).build();
        self.queued.borrow_mut().push(entry.user_data(key as u64));
    }

    pub(crate) fn unwatch(&self, key: usize) {
        if let Slot::Watch { observer, .. } = &mut self.slots.borrow_mut()[key] {
            *observer = None;
        }
        let mut queued = self.queued.borrow_mut();
        if let Some(unsent) = queued.iter().position(|entry| entry.get_user_data() == key as u64) {
            queued.remove(unsent);
            self.slots.borrow_mut().remove(key);
        } else {
            queued.push(opcode::AsyncCancel::new(key as u64).build().user_data(IGNORED));
        }
    }

    /// Submits what is queued, and waits up to `wait` (`None`: without end) for a completion.
    pub(crate) fn enter(&self, wait: Option<Duration>) {
        let mut ring = self.ring.borrow_mut();
        let mut queued = self.queued.borrow_mut();
        let mut sent = 0;
        loop {
            let mut submission = ring.submission();
            let count = (queued.len() - sent).min(submission.capacity() - submission.len());
            // SAFETY: `run` requires that its slot keeps an entry's pointers valid; other entries have none.
            unsafe { submission.push_multiple(&queued[sent..sent + count]) }.expect("there is room");
            sent += count;
            let to_submit = submission.len() as u32;
            drop(submission);
            let last = sent == queued.len();
            let wait = if last { wait } else { Some(Duration::ZERO) };
            if !Self::enter_once(&ring, to_submit, wait) || last {
                break;
            }
        }
        queued.drain(..sent);
    }

    /// False if the kernel wants completions reaped before it takes more.
    fn enter_once(ring: &IoUring, to_submit: u32, wait: Option<Duration>) -> bool {
        let timeout = wait.filter(|wait| !wait.is_zero()).map(Timespec::from);
        let argument = WaitArgument {
            timeout: timeout.as_ref().map_or(0, |timeout| std::ptr::from_ref(timeout) as u64),
            ..WaitArgument::default()
        };
        let wanted = u32::from(wait != Some(Duration::ZERO));
        let flags = (EnterFlags::GETEVENTS | EnterFlags::EXT_ARG).bits();
        // SAFETY: `argument` has the layout that EXT_ARG expects, and it and `timeout` outlive the call.
        match unsafe { ring.submitter().enter(to_submit, wanted, flags, Some(&argument)) } {
            Ok(_) => true,
            Err(error) => match error.raw_os_error() {
                Some(libc::ETIME | libc::EINTR | libc::EBUSY | libc::EAGAIN | libc::ENOMEM) => false,
                _ => panic!("io_uring_enter failed: {error}"),
            },
        }
    }

    /// Wakes the tasks whose operations have completed.
    pub(crate) fn reap(&self) {
        let mut completions = self.completions.take();
        completions.extend(self.ring.borrow_mut().completion());
        for completion in completions.drain(..).filter(|entry| entry.user_data() != IGNORED) {
            self.complete(completion.user_data() as usize, completion.result(), completion.flags());
        }
        self.completions.set(completions);
    }

    fn complete(&self, key: usize, result: i32, flags: u32) {
        let mut slots = self.slots.borrow_mut();
        match &mut slots[key] {
            Slot::Running { abandoned: true, .. } => drop(slots.remove(key)),
            Slot::Running { waker, held, .. } => {
                let (waker, held) = (waker.take(), std::mem::replace(held, Box::new(())));
                slots[key] = Slot::Done { result, held };
                if let Some(waker) = waker {
                    waker.wake();
                }
            }
            Slot::Watch { fd, events, observer: Some(observer) } => {
                // After a failed poll the owner tries its call, which gives the real error if there is one.
                observer.notice(if result < 0 { libc::POLLIN | libc::POLLOUT } else { result as i16 });
                // The kernel ends a watch when the completion queue overflows.
                if !cqueue::more(flags) {
                    self.arm(key, *fd, *events);
                }
            }
            Slot::Watch { observer: None, .. } if !cqueue::more(flags) => drop(slots.remove(key)),
            Slot::Watch { .. } | Slot::Done { .. } => {}
        }
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // The kernel may still use the buffers of unfinished operations.
        std::mem::forget(self.slots.take());
    }
}

/// Frees an operation's slot when its future is dropped early.
struct Claim<'a> {
    ring: &'a Ring,
    key: usize,
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let mut slots = self.ring.slots.borrow_mut();
        match &mut slots[self.key] {
            Slot::Running { abandoned, .. } => *abandoned = true,
            _ => drop(slots.remove(self.key)),
        }
    }
}
