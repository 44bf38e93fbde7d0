//! The session's `keyweld.*` settings.

use std::any::Any;

use datafusion::common::{Result, config_err};
use datafusion::config::{ConfigEntry, ConfigExtension, ConfigField, ConfigOptions, ExtensionOptions};

/// What `SET keyweld.… = …` changes. Ballista sends it along with each query.
#[derive(Clone, Debug)]
pub struct KeyweldConfig {
    /// Whether Keyweld takes the session's hash joins.
    pub enabled: bool,
}

impl KeyweldConfig {
    /// Whether Keyweld takes the hash joins of a session with these options.
    pub fn is_enabled(options: &ConfigOptions) -> bool {
        options.extensions.get::<Self>().is_none_or(|config| config.enabled)
    }
}

impl Default for KeyweldConfig {
    fn default() -> Self {
        Self { enabled: true }
    }
}

impl ConfigExtension for KeyweldConfig {
    const PREFIX: &'static str = "keyweld";
}

// Not `extensions_options!`: it lists keys without their prefix, so they would be lost on the way to a cluster.
impl ExtensionOptions for KeyweldConfig {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn as_any_mut(&mut self) -> &mut dyn Any {
        self
    }

    fn cloned(&self) -> Box<dyn ExtensionOptions> {
        Box::new(self.clone())
    }

    fn set(&mut self, key: &str, value: &str) -> Result<()> {
        match key {
            "enabled" => self.enabled.set("", value),
            _ => config_err!("there is no setting keyweld.{key}, only keyweld.enabled"),
        }
    }

    fn entries(&self) -> Vec<ConfigEntry> {
        vec![ConfigEntry {
            key: "keyweld.enabled".into(),
            value: Some(self.enabled.to_string()),
            description: "Whether Keyweld takes the hash joins",
        }]
    }
}
