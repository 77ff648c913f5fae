//! What one handle does. It has a value V of its own, and for a sum a baseline B; S is the source's value.

use super::board::Board;
use super::registry::{Entry, WRONG_COUNT};
use super::{Class, Error, Flags, Notice, Object, Value};

/// The values that a handle keeps for each element.
pub(super) const VALUES_PER_ELEMENT: usize = 3;

/// A handle, with its valid variable.
pub(super) struct Bound<'a> {
    pub entry: &'a mut Entry,
    pub board: &'a Board,
    pub object: Object,
    pub running: &'a mut bool,
    pub value: &'a mut [Value],
    pub baseline: &'a mut [Value],
    /// S, as it was last taken.
    pub sample: &'a mut [Value],
}

impl Bound<'_> {
    pub fn has(&self, flag: Flags) -> bool {
        self.entry.definition.flags.contains(flag)
    }

    fn class(&self) -> Class {
        self.entry.definition.class
    }

    fn take_sample(&mut self) -> Result<(), Error> {
        self.entry.get(self.board, self.object, self.sample)
    }

    /// B = S.
    pub fn rebase(&mut self) -> Result<(), Error> {
        self.take_sample()?;
        self.baseline.copy_from_slice(self.sample);
        Ok(())
    }

    /// Starts measuring from now, with no notice. A sum keeps what it has, and a watermark loses it.
    pub fn begin(&mut self) -> Result<(), Error> {
        if self.class().is_sum() || self.class().is_watermark() {
            self.rebase()?;
        }
        if self.class().is_watermark() {
            self.value.copy_from_slice(self.sample);
        }
        *self.running = true;
        Ok(())
    }

    /// Takes S into V, if the handle is running.
    pub fn update(&mut self) -> Result<(), Error> {
        if !*self.running {
            return Ok(());
        }
        self.take_sample()?;
        let (class, number) = (self.class(), self.entry.definition.value_type);
        for ((value, baseline), &sample) in self.value.iter_mut().zip(&mut *self.baseline).zip(&*self.sample)
        {
            *value = match class {
                _ if class.is_sum() => number.add(*value, number.subtract(sample, *baseline)),
                Class::HighWatermark if !number.is_less(*value, sample) => *value,
                Class::LowWatermark if !number.is_less(sample, *value) => *value,
                _ => sample,
            };
            *baseline = sample;
        }
        Ok(())
    }

    fn kick(&mut self, notice: Notice) -> Result<(), Error> {
        self.entry.kick(notice, self.object, self.value.len()).map(drop)
    }

    pub fn start(&mut self) -> Result<(), Error> {
        if *self.running {
            return Err(Error::NoStartStop);
        }
        self.kick(Notice::Start)?;
        self.begin().inspect_err(|_| _ = self.kick(Notice::Stop))
    }

    pub fn can_stop(&self) -> bool {
        *self.running && !self.has(Flags::CONTINUOUS)
    }

    pub fn stop(&mut self) -> Result<(), Error> {
        if !self.can_stop() {
            return Err(Error::NoStartStop);
        }
        self.update()?;
        *self.running = false;
        let _ = self.kick(Notice::Stop);
        Ok(())
    }

    pub fn read(&mut self, values: &mut [Value]) -> Result<(), Error> {
        if values.len() != self.value.len() {
            return Err(WRONG_COUNT);
        }
        self.update()?;
        values.copy_from_slice(self.value);
        Ok(())
    }

    fn check_writable(&self) -> Result<(), Error> {
        if self.has(Flags::READ_ONLY) { Err(Error::NoWrite) } else { Ok(()) }
    }

    pub fn write(&mut self, values: &[Value]) -> Result<(), Error> {
        self.check_writable()?;
        if values.len() != self.value.len() {
            return Err(WRONG_COUNT);
        }
        for (sample, &value) in self.sample.iter_mut().zip(values) {
            *sample = self.entry.definition.value_type.narrow(value);
        }
        self.entry.set(self.board, self.object, self.sample)?;
        self.value.copy_from_slice(self.sample);
        if *self.running && self.class().is_sum() { self.rebase() } else { Ok(()) }
    }

    pub fn reset(&mut self) -> Result<(), Error> {
        if *self.running && (self.class().is_sum() || self.class().is_watermark()) {
            self.rebase()?;
        }
        self.reset_to_sample()
    }

    fn reset_to_sample(&mut self) -> Result<(), Error> {
        match self.class() {
            class if class.is_sum() => self.value.fill(Value::default()),
            class if class.is_watermark() && *self.running => self.value.copy_from_slice(self.sample),
            _ => self.check_writable()?,
        }
        Ok(())
    }

    /// One sample serves both steps, so nothing falls between them.
    pub fn read_reset(&mut self, values: &mut [Value]) -> Result<(), Error> {
        if !self.has(Flags::ATOMIC) {
            return Err(Error::NoAtomic);
        }
        self.check_writable()?;
        self.read(values)?;
        self.reset_to_sample()
    }
}
