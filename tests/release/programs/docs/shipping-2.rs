use watchkeep::Manager;

fn extras(manager: &mut Manager) {
    manager.add_leader_task("migrate", async |cx| migrate(cx).await);
    manager.add_readiness_check("database", async || ping_database().await);
    let leadership = manager.leadership();
    manager.add_task(async move { println!("leading: {}", leadership.is_leader()) });
}
