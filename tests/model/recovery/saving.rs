//! The steps that save contents, and those that make saved contents fail to come back.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::{fs, io};

use ze_safe::{Error, Result};

use super::Killer;
use super::cells::{IsBroken, Place};
use super::program::{LARGE_CELL, Program};

/// The words in one chunk of a transfer.
const CHUNK: usize = 4 * LARGE_CELL;

/// What a function that is given to `write_with` does, beyond giving its words.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Misbehaviour {
    Fails,
    Panics,
    GivesOtherWords,
    KillsTheWorker,
}

impl Program {
    pub fn checkpoint(&mut self, place: &Place) -> Result<()> {
        let other = self.random_place();
        let result = (self.stream).checkpoint(&[&self.slice(place), &self.slice(&other)]);
        if self.unless_lost(&[place, &other], result)?.is_some() {
            for place in [place, &other] {
                let cells = self.cells(place).iter_mut();
                cells.for_each(|it| (it.checkpoint, it.reload) = (it.value, None));
            }
        }
        Ok(())
    }

    pub fn discard_or_mark_as_scratch(&mut self, place: &Place) -> Result<()> {
        if self.rng.bool() {
            self.slice(place).discard_saved()?;
            let cells = self.cells(place).iter_mut();
            cells.for_each(|it| (it.checkpoint, it.reload) = (None, None));
        } else {
            self.slice(place).mark_as_scratch()?;
            (self.cells(place).iter_mut()).for_each(|it| it.is_scratch = true);
        }
        Ok(())
    }

    /// Writes from a function, which may misbehave at one chunk now, or at all of them in a recovery.
    pub fn write_with(&mut self, place: &Place) -> Result<()> {
        use Misbehaviour::*;
        let (slice, values) = (self.slice(place), self.random_values(place));
        let (words, chunks) = (self.words_of(place, &values), slice.len().div_ceil(CHUNK));
        let bad_chunk = self.rng.usize(..chunks);
        let (now, later) = match self.rng.u8(..100) {
            0 => (Some(KillsTheWorker), None),
            1..30 => (self.rng.choice([Fails, Panics]), None),
            30..45 => (None, self.rng.choice([Fails, Panics, GivesOtherWords])),
            _ => (None, None),
        };
        let killer = (now == Some(KillsTheWorker)).then(|| Killer::new(&self.runtime()));
        let calls = AtomicUsize::new(0);
        let fill = move |first: usize, chunk: &mut [u32]| {
            chunk.copy_from_slice(&words[first..][..chunk.len()]);
            let call = calls.fetch_add(1, Ordering::Relaxed);
            match if call < chunks {
                now.filter(|_| call == bad_chunk)
            } else {
                later
            } {
                Some(Fails) => return Err(io::Error::other("the model made it fail")),
                Some(Panics) => resume_unwind(Box::new(())),
                Some(GivesOtherWords) => chunk[0] ^= 1,
                Some(KillsTheWorker) => killer.iter().for_each(Killer::kill),
                None => {}
            }
            Ok(())
        };
        let write = AssertUnwindSafe(|| self.stream.write_with(&slice, fill));
        let result = catch_unwind(write).ok();
        match result {
            Some(Ok(())) => {
                self.note_reload(place, &values, &Arc::new(AtomicBool::new(later.is_some())));
            }
            None | Some(Err(Error::ContentsLost { .. })) => {
                assert!(matches!(now, Some(Fails | Panics)));
                let cells = self.cells(place).iter_mut().zip(values).enumerate();
                for (index, (cell, value)) in cells {
                    cell.value = (index < 4 * bad_chunk).then_some(value);
                }
            }
            Some(Err(error)) => return Err(error),
        }
        Ok(())
    }

    pub fn write_file(&mut self, place: &Place) -> Result<()> {
        let (name, values) = (self.rng.u64(..).to_string(), self.random_values(place));
        let (path, header) = (self.folder.path().join(&name), vec![0; self.rng.usize(..9)]);
        let words = self.words_of(place, &values);
        fs::write(&path, [&header, bytemuck::cast_slice(&words)].concat()).unwrap();
        (self.stream).write_file(&self.slice(place), &path, header.len() as u64)?;
        let is_broken = IsBroken::default();
        self.note_reload(place, &values, &is_broken);
        self.files.push((name, is_broken));
        Ok(())
    }

    /// Deletes or replaces a file, which loses nothing, or changes it in place, which loses it.
    pub fn change_a_file(&mut self) -> Result<()> {
        let Some((name, is_broken)) = self.files.pop() else {
            return Ok(());
        };
        let (path, new) = (
            self.folder.path().join(name),
            self.folder.path().join("new"),
        );
        let metadata = fs::metadata(&path).unwrap();
        let zeros = vec![0; metadata.len() as usize];
        match self.rng.u8(..3) {
            0 => fs::remove_file(path).unwrap(),
            1 => fs::write(&new, zeros)
                .and_then(|()| fs::rename(new, path))
                .unwrap(),
            _ => {
                fs::write(&path, zeros).unwrap();
                let file = fs::File::open(path).unwrap();
                file.set_modified(metadata.modified().unwrap()).unwrap();
                is_broken.store(true, Ordering::Relaxed);
            }
        }
        Ok(())
    }

    fn note_reload(&mut self, place: &Place, values: &[u32], is_broken: &IsBroken) {
        for (cell, &value) in self.cells(place).iter_mut().zip(values) {
            cell.write(Some(value));
            (cell.checkpoint, cell.reload) = (None, Some((value, Arc::clone(is_broken))));
        }
    }
}
