//! Creates and resizes the memory of growable buffers.

use std::sync::Arc;

use super::{LocalContext, LocalContextState};
use crate::backend::ffi::{Device, Reservation, UsmAllocation};
use crate::backend::objects::{LocalObject, unknown_id};
use crate::protocol::{Memory, request};
use crate::report::Activity;
use crate::types::{Error, Id, Result, Span};

impl LocalContext {
    pub(crate) fn reserve(
        &self,
        request: &request::Reserve,
        device: &Arc<Device>,
        activity: Activity,
    ) -> Result<()> {
        self.with_state(activity, |state| {
            state.destroy_unused();
            let mut reservation = Reservation::new(&state.raw, device, request.capacity)?;
            // SAFETY: the reservation is new.
            unsafe { reservation.map_for_len(request.len) }?;
            let mut memory = UsmAllocation::reserved(&state.raw, reservation);
            memory.set_len(request.len);
            (state.objects).insert(request.id, LocalObject::Memory(memory.into()));
            Ok(())
        })
    }

    /// Holds the context's lock throughout, because Intel's driver reads a reservation's list of
    /// mappings without a lock whenever it appends a copy.
    ///
    /// # Safety
    /// As the request documents.
    pub(crate) unsafe fn map_memory(
        &self,
        &request::MapMemory { allocation, len }: &request::MapMemory,
        activity: Activity,
    ) -> Result<()> {
        self.with_state(activity, |state| {
            state.destroy_unused();
            state.invalidate_commands_using(allocation);
            // SAFETY: the caller guarantees that no work uses what is unmapped, and the lists that
            // were recorded with it have just been discarded.
            let map = |state: &mut LocalContextState| unsafe {
                state.memory_mut(allocation)?.map_for_len(len)
            };
            match map(state) {
                Err(Error::OutOfMemory { .. }) if state.make_room(Memory::Device) => map(state),
                result => result,
            }
        })
    }

    pub(crate) fn set_length(&self, allocation: Id, len: u64) -> Result<()> {
        let mut state = self.lock()?;
        let before = state.memory_mut(allocation)?.set_len(len);
        // A kernel gets an empty buffer as a null pointer. Only the CPU device is told its length.
        if before == 0 || len == 0 || state.raw.device.properties.is_cpu_device() {
            state.invalidate_commands_using(allocation);
        }
        state.poisoned.clear(Span {
            allocation,
            offset: len,
            len: u64::MAX - len,
        });
        Ok(())
    }
}

impl LocalContextState {
    fn memory_mut(&mut self, id: Id) -> Result<&mut UsmAllocation> {
        match self.objects.table.get_mut(id) {
            Some(LocalObject::Memory(memory)) => Ok(memory),
            _ => Err(unknown_id("memory", id)),
        }
    }

    /// Makes each kernel have its arguments set again, and each list that uses `allocation` be
    /// recorded again, before they next run. In both, Intel's driver keeps pointers to its own
    /// records of the physical memory. A recorded copy has one for every piece of the reservation.
    fn invalidate_commands_using(&mut self, allocation: Id) {
        self.objects.removals_and_resizes += 1;
        let mut outdated = Vec::new();
        for (_, object) in self.objects.table.iter_mut() {
            if let LocalObject::List(list) = object
                && list
                    .accesses
                    .iter()
                    .any(|it| it.span.allocation == allocation)
            {
                outdated.extend(list.take_copies().map(LocalObject::RetiredListCopy));
            }
        }
        self.destroy_later(outdated);
    }
}
