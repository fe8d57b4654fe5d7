// Two threads pass a count to and fro until the directory "proceed" appears, and then a child runs.
use std::{fs, path::Path, process::Command, sync::mpsc, thread, time::Duration};

fn main() {
    fs::create_dir("started").unwrap();
    let (to_worker, questions) = mpsc::channel::<u64>();
    let (to_main, answers) = mpsc::channel();
    thread::spawn(move || questions.iter().for_each(|count| to_main.send(count + 1).unwrap()));
    fs::create_dir("ready").unwrap();
    let mut count = 0;
    while !Path::new("proceed").exists() {
        to_worker.send(count).unwrap();
        count += 1;
        assert_eq!(answers.recv_timeout(Duration::from_secs(3600)), Ok(count));
        thread::sleep(Duration::from_millis(1));
    }
    assert!(Command::new("mkdir").arg("passed").status().unwrap().success());
}
