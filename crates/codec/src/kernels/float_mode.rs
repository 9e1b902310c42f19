//! The processor's floating-point mode, which other code in our process may have changed.
//!
//! `torch.set_flush_denormal` does, as does loading a library built with `-ffast-math`, and new
//! threads inherit the mode. A prediction made under it could not be made again elsewhere.

/// Runs `work` with rounding to nearest and with subnormal numbers, whatever mode the thread is in.
pub fn with_standard_floats<R>(work: impl FnOnce() -> R) -> R {
    with_mode(register::STANDARD, work)
}

fn with_mode<R>(mode: register::Mode, work: impl FnOnce() -> R) -> R {
    struct Restore(register::Mode);
    impl Drop for Restore {
        fn drop(&mut self) {
            register::replace(self.0);
        }
    }
    // The compiler may move arithmetic past a change of mode, but not out of an opaque call.
    #[inline(never)]
    fn apart<R>(work: impl FnOnce() -> R) -> R {
        std::hint::black_box(std::hint::black_box(work)())
    }
    let _restore = Restore(register::replace(mode));
    apart(work)
}

#[cfg(target_arch = "x86_64")]
mod register {
    pub type Mode = u32;
    pub const STANDARD: Mode = 0x1f80;
    #[cfg(test)]
    pub const FLUSHING: Mode = STANDARD | 0x8040;

    pub fn replace(mode: Mode) -> Mode {
        let mut before = 0;
        // SAFETY: both pointers are valid, and the mode is the one that Rust assumes or the one
        // that the thread had.
        unsafe {
            std::arch::asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &mut before, in(reg) &mode);
        }
        before
    }
}

#[cfg(target_arch = "aarch64")]
mod register {
    pub type Mode = u64;
    pub const STANDARD: Mode = 0;
    #[cfg(test)]
    pub const FLUSHING: Mode = 1 << 24;

    pub fn replace(mode: Mode) -> Mode {
        let before;
        // SAFETY: the mode is the one that Rust assumes or the one that the thread had.
        unsafe { std::arch::asm!("mrs {}, fpcr", "msr fpcr, {}", out(reg) before, in(reg) mode) };
        before
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod register {
    pub type Mode = u8;
    pub const STANDARD: Mode = 0;

    pub fn replace(mode: Mode) -> Mode {
        mode
    }
}

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#[test]
fn subnormals_survive_a_thread_that_flushes_them() {
    let halve = || (std::hint::black_box(f32::MIN_POSITIVE) / 2.0).to_bits();
    let results = with_mode(register::FLUSHING, || {
        [with_standard_floats(halve), std::hint::black_box(halve())]
    });
    assert_eq!(results, [0x40_0000, 0]);
}
