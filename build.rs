//! Generates the C header into `OUT_DIR`. A test checks that `include/keyweld.h` is the same.

#[cfg(not(feature = "capi"))]
fn main() {}

#[cfg(feature = "capi")]
fn main() -> Result<(), Box<dyn std::error::Error>> {
    use std::path::PathBuf;

    use cbindgen::{Builder, Config, DocumentationStyle, Language, Style};

    println!("cargo::rerun-if-changed=src/capi");
    let mut config = Config {
        language: Language::C,
        cpp_compat: true,
        style: Style::Both,
        documentation_style: DocumentationStyle::C99,
        line_length: 110,
        usize_is_size_t: true,
        no_includes: true,
        header: Some(std::fs::read_to_string("src/capi/preamble.h")?.trim_end().into()),
        trailer: Some("#endif /* KEYWELD_H */".into()),
        ..Config::default()
    };
    for name in ["ArrowSchema", "ArrowArray", "ArrowArrayStream"] {
        config.export.rename.insert(name.into(), format!("struct {name}"));
    }
    let header = Builder::new().with_config(config).with_src("src/capi/mod.rs").generate()?;
    header.write_to_file(PathBuf::from(std::env::var("OUT_DIR")?).join("keyweld.h"));
    Ok(())
}
