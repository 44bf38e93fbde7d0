fn main() {
    println!("cargo::rerun-if-changed=../ffi-tests");
    cc::Build::new()
        .file("../ffi-tests/sequences.c")
        .include("../include")
        .define("FUZZING", None)
        .compile("sequences");
}
