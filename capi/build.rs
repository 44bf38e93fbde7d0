//! Links `libkeyweld.so` with `linker-flags`, which `src/runtime.rs` explains. `packaging/install` does the same.

fn main() {
    println!("cargo::rerun-if-changed=linker-flags");
    println!("cargo::rustc-check-cfg=cfg(wraps_malloc)");
    let target = |part| std::env::var(format!("CARGO_CFG_TARGET_{part}")).unwrap_or_default();
    if target("OS") == "linux" && ["x86_64", "aarch64"].contains(&target("ARCH").as_str()) {
        println!("cargo::rustc-cfg=wraps_malloc");
        for flag in include_str!("linker-flags").lines() {
            println!("cargo::rustc-link-arg-cdylib=-Wl,{flag}");
        }
    }
}
