include!("../docs/readme-1.rs");
