//! WebSocket frames must come out the same however the reads fall. The first byte is the size of a read.
#![no_main]

/// The file is private to its crate, so it is compiled here, beside stand-ins for the two names that it uses.
#[path = "../../actors/src/connection/frames.rs"]
mod frames;

mod link {
    #[derive(Debug, PartialEq)]
    pub enum Disconnect {
        Closed { code: u16, reason: String },
        Malformed,
        TooLarge,
    }
}

mod request {
    pub fn excerpt(text: &str) -> String {
        text.into()
    }
}

fn cut(wire: &[u8], read: usize) -> (Vec<String>, Result<Vec<u8>, link::Disconnect>) {
    let (mut frames, mut buffer, mut seen) = (frames::Frames::default(), Vec::new(), Vec::new());
    let ending = wire.chunks(read).try_for_each(|chunk| {
        buffer.extend_from_slice(chunk);
        frames.cut(&buffer, |frame| seen.push(format!("{frame:?}"))).map(|used| drop(buffer.drain(..used)))
    });
    (seen, ending.map(|()| buffer))
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((read, wire)) = input.split_first() else { return };
    assert_eq!(cut(wire, usize::from(*read) + 1), cut(wire, usize::MAX));
});
