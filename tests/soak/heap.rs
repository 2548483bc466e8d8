//! Counts what is alive on the heap: its bytes, and the async tasks among them.
//!
//! tokio does not count the tasks of an actix thread. It does align each task to 128 bytes, as it does only
//! channels and its own few structures besides, so a task that never ends shows among such blocks.
#![expect(unsafe_code, reason = "an allocator cannot be written without it")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const TASK_ALIGNMENT: usize = 128;

static BYTES: AtomicUsize = AtomicUsize::new(0);
static TASKS: AtomicUsize = AtomicUsize::new(0);

struct Counting;

#[global_allocator]
static HEAP: Counting = Counting;

// SAFETY: every call goes to `System` unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        BYTES.fetch_add(layout.size(), Relaxed);
        TASKS.fetch_add(usize::from(layout.align() >= TASK_ALIGNMENT), Relaxed);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        BYTES.fetch_sub(layout.size(), Relaxed);
        TASKS.fetch_sub(usize::from(layout.align() >= TASK_ALIGNMENT), Relaxed);
        unsafe { System.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        BYTES.fetch_add(size.wrapping_sub(layout.size()), Relaxed);
        unsafe { System.realloc(block, layout, size) }
    }
}

pub fn bytes() -> usize {
    BYTES.load(Relaxed)
}

pub fn tasks() -> usize {
    TASKS.load(Relaxed)
}

/// Fails if tokio no longer lays its tasks out that way. No other thread may be starting or ending any.
pub fn assert_tasks_are_counted() {
    moorline::actix::System::new().block_on(async {
        let before = tasks();
        (0..10).for_each(|_| drop(moorline::actix::spawn(std::future::pending::<()>())));
        assert_eq!(tasks(), before + 10);
    });
}
