//! The key `proxy`, of a venue or of the alerts.

use moorline_actors::hub::{Proxy, ProxySetting};

use super::table::Table;

/// The variables that name a proxy, in order of precedence.
const VARIABLES: [&str; 4] = ["HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"];

/// The name and value of the first of these variables that is set and not blank.
fn first_set(names: &[&'static str]) -> Option<(&'static str, String)> {
    names.iter().find_map(|name| {
        let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
        (!value.is_empty()).then_some((*name, value))
    })
}

pub(super) fn read(table: &mut Table<'_>) -> ProxySetting {
    let key = table.path_to("proxy");
    let direct = |warning| ProxySetting { proxy: None, warning };
    let Some(text) = table.filled_text("proxy") else {
        return direct(first_set(&VARIABLES).map(|(name, _)| {
            format!("{name} is set and ignored; set {key} to \"env\" to use it, or to \"off\" to go direct")
        }));
    };
    let proxy = match text.to_lowercase().as_str() {
        "off" | "none" => return direct(None),
        "env" => match first_set(&VARIABLES) {
            Some((name, value)) => from_variable(name, value),
            None => {
                return direct(Some(format!(
                    "{key} is \"env\", and neither HTTPS_PROXY nor ALL_PROXY is set"
                )));
            }
        },
        _ => text.parse().map_err(|problem| format!("{problem}; or write \"env\" or \"off\"")),
    };
    ProxySetting { proxy: proxy.map_err(|problem| table.problem("proxy", problem)).ok(), warning: None }
}

fn from_variable(name: &str, value: String) -> Result<Proxy, String> {
    // Other programs take a variable without a scheme for an HTTP proxy.
    let address = if value.contains("://") { value } else { format!("http://{value}") };
    let proxy: Proxy = address.parse().map_err(|problem| format!("{name} cannot be used: {problem}"))?;
    let exempt = first_set(&["NO_PROXY", "no_proxy"]).map(|(_, hosts)| hosts);
    Ok(proxy.except(&exempt.unwrap_or_default()))
}
