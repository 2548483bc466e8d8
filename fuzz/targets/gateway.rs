//! A running gateway over its port, in front of the simulator: HTTP, permits, tokens, frames and sockets.
//!
//! An input is calls with a line of `-` between them. After a handshake, each line of the body is a message, and
//! one that begins with `!` is sent as it is. `$TOKEN` is the token or permit that the last such answer held.
#![no_main]

use std::cell::RefCell;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use moorline::sim::Sim;
use moorline::{Running, Runtime};
use moorline_fuzz::{settings, split_venue};
use tempfile::TempDir;

/// An input can rightly pause a venue for days, so a fresh runtime takes over after this many.
const INPUTS_PER_RUNTIME: u32 = 400;
const MOST_CALLS: usize = 4;
/// A request that is cut short is never answered.
const ANSWER_WITHIN: Duration = Duration::from_millis(30);

struct Scene {
    running: Running,
    inputs: u32,
    _sim: Sim,
    _state: TempDir,
}

impl Scene {
    fn start() -> Scene {
        let (sim, state) = (Sim::builder().quiet().start().unwrap(), tempfile::tempdir().unwrap());
        let top = format!("state_dir = {:?}\nadmin.listen = 'off'", state.path());
        let running = Runtime::new(settings(&top, &sim.url())).start().unwrap();
        // Supervision would take a panic for a reason to restart.
        std::panic::set_hook(Box::new(|panic| {
            eprintln!("{panic}");
            std::process::abort();
        }));
        Scene { running, inputs: 0, _sim: sim, _state: state }
    }
}

/// A text frame, under a mask of zeros.
fn frame(message: &[u8]) -> Vec<u8> {
    [&[0x81, 0xfe][..], &(message.len() as u16).to_be_bytes(), &[0; 4], message].concat()
}

fn on_the_wire(call: &[u8], address: SocketAddr) -> Vec<u8> {
    let mut lines = call.split(|byte| *byte == b'\n');
    let head = lines.by_ref().take_while(|line| !line.is_empty());
    let mut wire: Vec<u8> = head.flat_map(|line| [line, b"\r\n"].concat()).collect();
    let head = String::from_utf8_lossy(&wire).into_owned();
    let body = match head.contains("upgrade") {
        true => {
            lines.flat_map(|line| line.strip_prefix(b"!").map_or_else(|| frame(line), Vec::from)).collect()
        }
        false => Vec::from_iter(lines).join(&b'\n'),
    };
    if !head.contains("host") {
        write!(wire, "host: {address}\r\n").unwrap();
    }
    if !["upgrade", "content-length", "chunked"].iter().any(|word| head.contains(word)) {
        write!(wire, "content-length: {}\r\nconnection: close\r\n", body.len()).unwrap();
    }
    [&wire[..], b"\r\n", &body].concat()
}

fn exchange(call: &[u8], address: SocketAddr, patience: Duration) -> io::Result<String> {
    let (mut stream, mut answer) = (TcpStream::connect(address)?, Vec::new());
    stream.set_read_timeout(Some(patience))?;
    let _ = stream.write_all(&on_the_wire(call, address));
    let _ = stream.take(1 << 16).read_to_end(&mut answer);
    Ok(String::from_utf8_lossy(&answer).into_owned())
}

fn token_in(answer: &str) -> Option<&str> {
    let after = |name: &&str| answer.split_once(&format!("{name}\":\""))?.1.split('"').next();
    ["token", "approval_key", "permit"].iter().find_map(after)
}

thread_local!(static SCENE: RefCell<Scene> = RefCell::new(Scene::start()));

libfuzzer_sys::fuzz_target!(|input: &[u8]| SCENE.with_borrow_mut(|scene| {
    let Some((venue, calls)) = split_venue(input) else { return };
    let address = scene.running.gateway(venue, None).unwrap();
    let (lines, mut token) = (Vec::from_iter(calls.split(|byte| *byte == b'\n')), String::new());
    for call in lines.split(|line| *line == b"-").take(MOST_CALLS) {
        let with_token = |line: &&[u8]| match str::from_utf8(line) {
            Ok(text) => text.replace("$TOKEN", &token).into_bytes(),
            Err(_) => line.to_vec(),
        };
        let call = Vec::from_iter(call.iter().map(with_token)).join(&b'\n');
        let answer = exchange(&call, address, ANSWER_WITHIN).expect("the port is open");
        token = token_in(&answer).map_or(token, str::to_owned);
    }
    scene.inputs += 1;
    if scene.inputs == INPUTS_PER_RUNTIME {
        let answer = exchange(b"DELETE /moorline/permits/0 HTTP/1.1", address, Duration::from_secs(20));
        assert!(answer.unwrap().contains("there is no such permit"), "the gateway no longer answers");
        *scene = Scene::start();
    }
}));
