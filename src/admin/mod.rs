//! The admin port: the dashboard, and the same figures for machines. It changes nothing.

mod metrics;

use std::net::{SocketAddr, TcpListener};

use actix_web::http::{Method, header};
use actix_web::middleware::DefaultHeaders;
use actix_web::{App, HttpRequest, HttpResponse, HttpServer, web};
use moorline_actors::hub::{Hub, Monitor};

use crate::access::{Access, Visitor, take_prefix};

const MOST_CONNECTIONS: usize = 256;
const TEXT: &str = "text/plain; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";
/// The page may load and run nothing but its own files.
const POLICY: &str = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

const FILES: [(&str, &str, &str); 13] = [
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/icon.svg", "image/svg+xml", include_str!("page/icon.svg")),
    ("/style.css", "text/css", include_str!("page/style.css")),
    ("/main.js", SCRIPT, include_str!("page/main.js")),
    ("/causes.js", SCRIPT, include_str!("page/causes.js")),
    ("/chart.js", SCRIPT, include_str!("page/chart.js")),
    ("/dom.js", SCRIPT, include_str!("page/dom.js")),
    ("/limits.js", SCRIPT, include_str!("page/limits.js")),
    ("/panels.js", SCRIPT, include_str!("page/panels.js")),
    ("/words.js", SCRIPT, include_str!("page/words.js")),
    ("/vendor/uPlot.iife.min.js", SCRIPT, include_str!("page/vendor/uPlot.iife.min.js")),
    ("/vendor/uPlot.min.css", "text/css", include_str!("page/vendor/uPlot.min.css")),
    ("/vendor/uPlot.LICENSE", TEXT, include_str!("page/vendor/uPlot.LICENSE")),
];

/// Serves until the hub stops, and returns the address. Trading does not need it, so a failure only warns.
pub(crate) fn start(hub: &mut Hub, address: SocketAddr, access: Access) -> Option<SocketAddr> {
    let warn = move |error: &dyn std::error::Error| {
        tracing::warn!(event = "admin_failed", %address, %error, "going on without the dashboard; set `listen` in [admin]");
    };
    let listener = TcpListener::bind(address).inspect_err(|error| warn(error)).ok()?;
    let (bound, monitor) = (listener.local_addr().ok()?, hub.monitor().clone());
    let app = move || {
        let (access, monitor) = (access.clone(), monitor.clone());
        let headers = DefaultHeaders::new()
            .add((header::CONTENT_SECURITY_POLICY, POLICY))
            .add((header::X_CONTENT_TYPE_OPTIONS, "nosniff"))
            .add((header::REFERRER_POLICY, "same-origin"))
            .add((header::CACHE_CONTROL, "no-store"));
        let handler = move |request: HttpRequest| std::future::ready(answer(&request, &access, &monitor));
        App::new().wrap(headers).default_service(web::to(handler))
    };
    let started = hub.start_service("moorline-admin", async move |stopped| {
        let server = HttpServer::new(app).workers(1).max_connections(MOST_CONNECTIONS).disable_signals();
        match server.listen(listener) {
            Ok(server) => {
                let server = server.run();
                let handle = server.handle();
                let _ = tokio::join!(server, async {
                    let _ = stopped.await;
                    handle.stop(false).await;
                });
            }
            Err(error) => warn(&error),
        }
    });
    started.inspect_err(|error| warn(error)).ok()?;
    tracing::info!(event = "admin", address = %format_args!("http://{bound}/"), "the dashboard is open");
    Some(bound)
}

fn answer(request: &HttpRequest, access: &Access, monitor: &Monitor) -> HttpResponse {
    let (token, path) = take_prefix(request.path(), "token");
    if let Err(denied) = access.check(&Visitor::of(request.head(), token)) {
        return HttpResponse::Forbidden().content_type(TEXT).body(format!("{denied}\n"));
    }
    if ![Method::GET, Method::HEAD].contains(request.method()) {
        let mut refusal = HttpResponse::MethodNotAllowed();
        return refusal.insert_header((header::ALLOW, "GET, HEAD")).body("the admin port is read-only\n");
    }
    let watched = || {
        monitor.watch();
        monitor.status()
    };
    match path {
        // The page's links are relative, and must keep the token.
        "/" if !request.path().ends_with('/') => {
            let location = format!("./{}/", token.unwrap_or_default());
            HttpResponse::TemporaryRedirect().insert_header((header::LOCATION, location)).finish()
        }
        "/status" => HttpResponse::Ok().json(watched()),
        "/history" => HttpResponse::Ok().json(monitor.history()),
        "/metrics" => match metrics::render(&watched()) {
            Ok(text) => HttpResponse::Ok().content_type(prometheus::TEXT_FORMAT).body(text),
            Err(error) => HttpResponse::InternalServerError().content_type(TEXT).body(error.to_string()),
        },
        "/health" => health(monitor),
        _ => match FILES.iter().find(|(name, ..)| *name == path) {
            Some(&(_, kind, text)) => HttpResponse::Ok().content_type(kind).body(text),
            None => HttpResponse::NotFound().body("try /, /status, /history, /metrics or /health\n"),
        },
    }
}

/// Supervisors restart a process whose check fails, so trouble that a restart cannot mend is told with a 200.
fn health(monitor: &Monitor) -> HttpResponse {
    let problems = monitor.problems();
    let lines: String = problems.iter().map(|problem| format!("{problem}\n")).collect();
    if problems.iter().any(|problem| problem.kind.is_failure()) {
        HttpResponse::ServiceUnavailable().content_type(TEXT).body(lines)
    } else if problems.is_empty() {
        HttpResponse::Ok().content_type(TEXT).body("ok\n")
    } else {
        HttpResponse::Ok().content_type(TEXT).body(format!("degraded\n{lines}"))
    }
}
