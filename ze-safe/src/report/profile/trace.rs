//! Writes a trace in Chrome's JSON array format, which Perfetto opens.
//!
//! The host and each device appear as processes, and threads, streams and queues as their threads.
//! The format lets a trace end after any event, so one that is cut short by a crash still opens.

use std::fmt::{self, Display, Write};
use std::mem;

use rustc_hash::FxHashMap;

use super::{DeviceSpan, HostSpan};

/// The length in bytes from which spans are left out. That is about 800,000 launches.
const MAX_LEN: usize = 128 << 20;

/// The process that stands for the host. Those of the devices follow it.
const HOST: u32 = 1;

#[derive(Debug)]
pub(crate) struct Trace {
    /// The events that have not been taken yet.
    text: String,
    /// The length of those that have.
    taken: usize,
    max_len: usize,
    /// The devices' names. Each is taken when its process is named.
    devices: Vec<String>,
    /// The number of each track, by its process, the id of its thread or timeline, and its name.
    tracks: FxHashMap<(u32, u32, String), usize>,
    futures: u64,
    /// How many spans have been left out, because the trace was full.
    dropped: u64,
}

impl Trace {
    pub(crate) fn new(devices: Vec<String>) -> Self {
        let name = r#""name":"process_name","args":{"name":"host"}"#;
        Self {
            text: format!("[\n{{\"ph\":\"M\",\"pid\":{HOST},{name}}}"),
            taken: 0,
            max_len: MAX_LEN,
            devices,
            tracks: FxHashMap::default(),
            futures: 0,
            dropped: 0,
        }
    }

    /// Removes and returns the text that has been added since the last call.
    pub(crate) fn take(&mut self) -> String {
        self.taken += self.text.len();
        mem::take(&mut self.text)
    }

    /// Returns the rest of the text.
    pub(crate) fn finish(self) -> String {
        self.text + "\n]\n"
    }

    /// Says what has been left out, if anything has.
    pub(crate) fn omission(&self) -> Option<String> {
        let (dropped, limit) = (self.dropped, self.max_len >> 20);
        (dropped > 0).then(|| {
            format!(
                "the trace reached its limit of {limit} MiB, and lacks the last {dropped} spans; \
                 the table still counts the device's work"
            )
        })
    }

    pub(crate) fn add_device_span(&mut self, span: &DeviceSpan) {
        if self.drops_span() {
            return;
        }
        let kind = if span.is_on_queue { "queue" } else { "stream" };
        let device = span.device.0.min(self.devices.len() as u32);
        let (pid, id) = (HOST + 1 + device, span.timeline.0);
        let name = span.label.clone();
        let tid = self.track(pid, id, name.unwrap_or_else(|| format!("{kind} {id}")));
        let (name, category) = (Quoted(span.name()), span.operation.text());
        let size = fmt::from_fn(|f| match (span.global_size, span.bytes) {
            (Some(size), _) => write!(f, r#","global size":"{size:?}""#),
            (None, 0) => Ok(()),
            (None, bytes) => write!(f, r#","bytes":{bytes}"#),
        });
        let (start, queued) = (
            Micros(span.start),
            span.start.saturating_sub(span.submitted),
        );
        let (duration, queued) = (Micros(span.end.saturating_sub(span.start)), Micros(queued));
        self.event(format_args!(
            r#""ph":"X","pid":{pid},"tid":{tid},"ts":{start},"dur":{duration},"name":{name},"cat":"{category}","args":{{"queued us":{queued}{size}}}"#
        ));
    }

    pub(crate) fn add_host_span(&mut self, span: &HostSpan) {
        if self.drops_span() {
            return;
        }
        let (name, detail) = (span.name, Quoted(&span.detail));
        let (start, end) = (Micros(span.start), Micros(span.end));
        let fields = format!(r#""pid":{HOST},"name":"{name}","cat":"host""#);
        let args = format!(r#""args":{{"for":{detail}}}"#);
        if let Some((id, thread)) = &span.thread {
            let tid = self.track(HOST, *id, thread.clone());
            let duration = Micros(span.end.saturating_sub(span.start));
            return self.event(format_args!(
                r#""ph":"X",{fields},"tid":{tid},"ts":{start},"dur":{duration},{args}"#
            ));
        }
        self.futures += 1;
        let fields = format!(r#"{fields},"tid":{HOST},"id":{}"#, self.futures);
        self.event(format_args!(r#""ph":"b",{fields},"ts":{start},{args}"#));
        self.event(format_args!(r#""ph":"e",{fields},"ts":{end}"#));
    }

    /// Marks a moment on all tracks, unless the trace is full.
    pub(crate) fn add_failure(&mut self, time: u64, error: &str) {
        if !self.drops_span() {
            self.add_mark("failure", time, error);
        }
    }

    /// Marks a moment on all tracks.
    pub(crate) fn add_mark(&mut self, name: &str, time: u64, detail: &str) {
        let (time, detail) = (Micros(time), Quoted(detail));
        self.event(format_args!(
            r#""ph":"i","s":"g","pid":{HOST},"tid":{HOST},"ts":{time},"name":"{name}","cat":"host","args":{{"detail":{detail}}}"#
        ));
    }

    /// Whether the trace is full. If so, this counts a span as left out.
    fn drops_span(&mut self) -> bool {
        let is_full = self.taken + self.text.len() >= self.max_len;
        self.dropped += u64::from(is_full);
        is_full
    }

    /// Returns a track's number. A new track is named first, and so is a device's process.
    fn track(&mut self, pid: u32, id: u32, name: String) -> usize {
        let key = (pid, id, name);
        if let Some(&tid) = self.tracks.get(&key) {
            return tid;
        }
        let index = pid.checked_sub(HOST + 1);
        if let Some(device) = index.and_then(|it| self.devices.get_mut(it as usize))
            && !device.is_empty()
        {
            let device = mem::take(device);
            self.name("process", pid, pid as usize, &device);
        }
        // Perfetto takes a thread that has its process's number for the main thread.
        let tid = self.tracks.len() + self.devices.len() + 1000;
        self.name("thread", pid, tid, &key.2);
        self.tracks.insert(key, tid);
        tid
    }

    fn name(&mut self, what: &str, pid: u32, tid: usize, name: &str) {
        let name = Quoted(name);
        self.event(format_args!(
            r#""ph":"M","pid":{pid},"tid":{tid},"name":"{what}_name","args":{{"name":{name}}}"#
        ));
    }

    fn event(&mut self, fields: fmt::Arguments<'_>) {
        // Writing to a string can't fail.
        let _ = write!(self.text, ",\n{{{fields}}}");
    }
}

/// Nanoseconds, displayed as the microseconds that the format uses.
struct Micros(u64);

impl Display for Micros {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

/// Text, displayed as a JSON string.
struct Quoted<'a>(&'a str);

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        self.0.chars().try_for_each(|it| match it {
            '"' | '\\' => write!(f, "\\{it}"),
            ..' ' => write!(f, "\\u{:04x}", it as u32),
            _ => f.write_char(it),
        })?;
        f.write_char('"')
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_trace_stops_growing_and_counts_what_it_drops() {
        let mut trace = Trace::new(Vec::new());
        trace.max_len = 1 << 20;
        let mut text = String::new();
        for index in 0..20_000 {
            trace.add_host_span(&HostSpan {
                name: "wait",
                detail: String::new(),
                thread: Some((index, "a thread for each request".into())),
                start: 0,
                end: 1,
            });
            text += &trace.take();
        }
        let kept = text.matches(r#""ph":"X""#).count();
        assert!(text.len().abs_diff(1 << 20) < 300 && trace.tracks.len() == kept);
        let expected = format!("limit of 1 MiB, and lacks the last {} spans", 20_000 - kept);
        assert!(trace.omission().unwrap().contains(&expected));
    }
}
