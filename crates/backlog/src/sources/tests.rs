use super::*;

fn tasks(name: &str, text: &str) -> Vec<Task> {
    Source::of(name.into(), parse(Path::new(name), text).unwrap()).mission.tasks
}

fn ids(name: &str, text: &str) -> Vec<String> {
    tasks(name, text)
        .iter()
        .map(|it| [std::slice::from_ref(&it.id), &it.after[..]].concat().join("<"))
        .collect()
}

#[test]
fn boxes_are_found_as_people_type_them_and_nothing_else_is() {
    let text = "- [ ] a\n - [] b\n*\u{a0}[\u{a0}] c\n1) [ ] d\n-[ ] e\n- [X] f\n  - [ ] g\n- [2026-03-02] h\n- [x](i.md)\n\
                - [-] j\n\n~~~\n- [ ] k\n~~~\n<!--\n- [ ] l\n-->\nA `<!--` is no comment.\n\n<details>\n- [ ] m\n</details>\n";
    assert_eq!(ids("TODO.md", text), ["a", "b", "c", "d", "e", "g", "m"]);
    assert!(parse(Path::new("TODO.md"), text).unwrap().notes[0].ends_with(": 10."));
}

#[test]
fn notes_reach_the_prompt_and_only_keys_set_anything() {
    let text = "- [x] Base\n  - id: base\n- [ ] First\n- [ ] Pay\nby card\n  - Verify: the page loads\n  - Model: User\n\n  \
                - [ ] a step\n  - verify: `make pay`\n  - model: opus\n  - after: base, First\n";
    let [_, pay] = &tasks("TODO.md", text)[..] else { panic!() };
    assert_eq!(
        pay.prompt,
        "Pay\nby card\n  - Verify: the page loads\n  - Model: User\n\n  - [ ] a step"
    );
    assert_eq!(
        (&*pay.verify, pay.model.as_deref(), &pay.after[..]),
        ("make pay", Some("opus"), &["first".to_owned()][..])
    );
}

#[test]
fn ids_differ_where_tasks_do_and_outlast_a_move() {
    let lines = [
        "# A\n- [ ] Add tests\n- [ ] Port to C++\n",
        "# B\n- [ ] Add tests\n- [ ] Port to C#\n- [ ] 夜間\n- [ ] US-7: Pay\n",
    ];
    let [mut first, mut moved] =
        [lines.concat(), [lines[1], lines[0]].concat()].map(|it| ids("TODO.md", &it));
    first.sort();
    moved.sort();
    moved.dedup();
    assert_eq!(first, moved);
    assert!(first.iter().all(|it| check_name(it).is_ok()) && first[1] == "US-7", "{first:?}");
}

#[test]
fn headings_of_priority_outrank_the_order_and_a_struck_item_is_no_task() {
    assert_eq!(
        ids(
            "TODO.md",
            "# Low priority\n- [ ] a\n# Other\n[ ] b\n- [ ] ~~c~~\n# Priority: High\n- [ ] d\n"
        ),
        ["d", "b", "a"]
    );
}

#[test]
fn a_section_is_one_task_after_the_open_one_before() {
    let phases = "## Phase 1: Setup\n- [ ] T001 a\n## Phase 2: Done\n- [X] T002 b\n## Phase 3: Pay\n### Tests\n- [ ] T003 c\n\
                  ## Dependencies\n### Phase Dependencies\n- none\n";
    assert_eq!(ids("tasks.md", phases), ["phase-1", "phase-3<phase-1"]);
    let plan = "# Plan\n- [ ] no task\n### Task 1: Find\n- [x] a\n### Task 2.5: Send\n#### More\n- [ ] b\n### Task 3: Boxless\n## Success\n- [ ] c\n";
    assert_eq!(ids("plan.md", plan), ["task-2.5", "task-3<task-2.5"]);
    assert_eq!(
        ticked(Path::new("plan.md"), plan.as_bytes(), "task-2.5", "Send").unwrap(),
        plan.replace("[ ] b", "[x] b").as_bytes()
    );
}

#[test]
fn a_section_that_only_verifies_is_part_of_a_neighbour() {
    let plan = "### Task 1: Add\n- [ ] a\n### Task 2: Verify acceptance criteria\n- [ ] b\n### Task 3: Docs\n- [ ] c\n";
    let tick = |plan: &str, id, title| {
        String::from_utf8(ticked(Path::new("plan.md"), plan.as_bytes(), id, title).unwrap())
            .unwrap()
    };
    assert_eq!(ids("plan.md", plan), ["task-1", "task-3<task-1"]);
    assert_eq!(tick(plan, "task-1", "Add"), plan.replacen("[ ]", "[x]", 2));
    let begun = plan.replacen("[ ]", "[x]", 1);
    assert_eq!(ids("plan.md", &begun), ["task-3"]);
    assert_eq!(tick(&begun, "task-3", "Docs"), plan.replace("[ ]", "[x]"));
}

#[test]
fn stories_go_by_priority_and_a_fault_names_its_line() {
    let text = r#"{"userStories": [{"id": "b", "title": "B", "priority": "10", "passes": false, "dependsOn": [1, "c"]},
        {"id": 1, "title": "A", "priority": 2, "passes": false}, {"id": "c", "title": "C", "passes": true},]}"#;
    assert_eq!(ids("prd.json", text), ["1", "b<1"]);
    for (wrong, line) in [
        (text.replace("2,", "\"high\","), 2),
        (text.replace("true", "\"yes\""), 2),
        ("{\n\n[".into(), 3),
    ] {
        assert_eq!(parse(Path::new("prd.json"), &wrong).err().unwrap().0, Some(line));
    }
}

#[test]
fn a_tick_changes_nothing_else_however_the_file_was_saved() {
    let savings: [fn(&str) -> Vec<u8>; 4] = [
        |it| format!("\u{feff}{}", it.replace('\n', "\r\n")).into(),
        |it| it.replace('\n', "\r").into(),
        |it| {
            format!("\u{feff}{}", it.replace('\n', "\r\n"))
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect()
        },
        |it| format!("\u{feff}{it}").encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ];
    for (name, before, after) in [
        (
            "a.md",
            "é\n\n- [ ] a\n- [] b\n  - [ ] c\n- [ ] d",
            "é\n\n- [ ] a\n- [x] b\n  - [x] c\n- [ ] d",
        ),
        (
            "a.json",
            "{\"userStories\":\n[{\"title\": \"b\",\n\"passes\": false}]}",
            "{\"userStories\":\n[{\"title\": \"b\",\n\"passes\": true}]}",
        ),
    ] {
        for save in savings {
            assert_eq!(ticked(Path::new(name), &save(before), "b", "b"), Some(save(after)));
        }
    }
}
