//! Finds libanyweights-c with pkg-config.

use std::process::Command;

fn main() {
    let found = Command::new("pkg-config")
        .args(["--variable=libdir", "anyweights-c"])
        .output()
        .expect("cannot run pkg-config");
    assert!(
        found.status.success(),
        "pkg-config does not find anyweights-c; set PKG_CONFIG_PATH"
    );
    let folder = String::from_utf8(found.stdout).expect("the library's path is not UTF-8");
    println!("cargo:rustc-link-search=native={}", folder.trim());
    println!("cargo:rustc-link-arg=-Wl,-rpath,{}", folder.trim());
    println!("cargo:rerun-if-env-changed=PKG_CONFIG_PATH");
}
