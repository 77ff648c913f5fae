//! `amring run` without a terminal: its options, its output and its status.

mod shell;

use shell::shell;

#[test]
fn the_first_failure_gives_the_status_and_ends_the_rest() {
    let (status, _, stderr) =
        shell("amring run -n 3 sh -c '[ $PMI_RANK = 1 ] && exit 7; trap \"\" TERM; exec sleep 1000'");
    assert_eq!((status, stderr.as_str()), (7, "amring: rank 1 ended with status 7\n"));
    let (status, _, stderr) = shell("amring run -n 2 sh -c '[ $PMI_RANK = 0 ] || kill -SEGV $$'");
    assert!(
        status == 139 && stderr.contains("rank 1 was killed by") && stderr.contains("SIGSEGV"),
        "{stderr}"
    );
    let (status, _, stderr) = shell("amring run -n 2 ./absent");
    assert!(status == 1 && stderr.contains("could not start ./absent: No such file"), "{stderr}");
    let (status, _, stderr) = shell("amring run -n 2 sh -c '[ $PMI_RANK = 1 ] || exec \"$AMRING\" check'");
    assert!(status == 1 && stderr.contains("rank 1 exited without finalizing"), "{stderr}");
}

#[test]
fn lines_stay_whole_and_the_last_is_not_lost() {
    let rank = "for i in $(seq 200); do printf a$PMI_RANK; printf b$PMI_RANK; echo c$PMI_RANK; done; printf end$PMI_RANK";
    let (status, stdout, _) = shell(&format!("amring run -n 4 sh -c '{rank}'"));
    for rank in 0..4 {
        let count = |wanted: String| stdout.lines().filter(|line| *line == wanted).count();
        assert_eq!(
            (status, count(format!("a{rank}b{rank}c{rank}")), count(format!("end{rank}"))),
            (0, 200, 1)
        );
    }
}

#[test]
fn only_rank_zero_reads_input_and_a_closed_output_ends_the_job() {
    assert_eq!(shell("echo hello | amring run -n 3 sh -c 'sed s/^/$PMI_RANK/'").1, "0hello\n");
    assert_eq!(shell("(amring run -n 2 yes; echo $? >&2) | head -1"), (0, "y\n".into(), "141\n".into()));
}

#[test]
fn the_status_is_the_jobs_whatever_becomes_of_the_output() {
    for (status, rank) in [(7, "echo out; echo err >&2; exit 7"), (0, "echo out")] {
        for redirection in [">/dev/full 2>&1", ">&- 2>&-", "2>/dev/full"] {
            assert_eq!(
                shell(&format!("amring run -n 2 sh -c '{rank}' {redirection}")).0,
                status,
                "{redirection}"
            );
        }
    }
    assert!(shell("amring run -n 2 echo out >/dev/full").2.contains("could not write the job's output"));
    // The reader has gone by the time that the launcher says why the job failed.
    assert_eq!(
        shell("{ (amring run -n 2 sh -c 'sleep 0.2; exit 7'; echo $? >&3) 2>&1 | true; } 3>&1").1,
        "7\n"
    );
}

#[test]
fn np_counts_ranks_unless_it_is_the_programs() {
    assert_eq!(shell("amring run -np 2 echo -np 3").1, "-np 3\n-np 3\n");
    assert_eq!(shell("amring run -n 1 echo -np 3").1, "-np 3\n");
    assert!(shell("amring check -np 3").1.contains("on 3 ranks"));
}

#[test]
fn tagged_lines_start_with_their_rank() {
    let (_, stdout, stderr) =
        shell("amring run -n 2 --tag-output sh -c 'printf \"a\\nb\"; echo c; echo d >&2' | sort");
    assert_eq!(stdout, "[0] a\n[0] bc\n[1] a\n[1] bc\n");
    assert!(stderr.contains("[0] d\n") && stderr.contains("[1] d\n"));
}

#[test]
fn bound_ranks_divide_the_launchers_processors() {
    let allowed = |options: &str| {
        let line = format!("amring run {options} grep Cpus_allowed_list /proc/self/status | sort -u");
        shell(&line).1.lines().map(|line| line.split_once('\t').unwrap().1.to_owned()).collect::<Vec<_>>()
    };
    let all = allowed("-n 2");
    assert_eq!((all.len(), allowed("-n 2 --bind none")), (1, all.clone()));
    let groups = |column: &str| {
        let line = format!(
            "amring run -n 1 sh -c 'for c in $(echo {} | tr , \"\\n\" | sed \"s/^[0-9]*$/&-&/; s/-/ /\" | xargs -L1 seq); \
            do cd /sys/devices/system/cpu/cpu$c; {column}; done' | sort -u",
            all[0]
        );
        shell(&line).1.lines().count()
    };
    for (bind, column) in [("core", "cat topology/thread_siblings_list"), ("numa", "echo node*")] {
        let groups = groups(column);
        assert_eq!(allowed(&format!("-n {} --bind {bind}", groups + 1)).len(), groups, "{bind}");
    }
}

#[test]
fn a_command_that_asks_for_ranks_inside_a_job_of_one_starts_them() {
    assert!(shell("amring run -n 1 \"$AMRING\" check -n 3").1.contains("on 3 ranks"));
    assert!(shell("amring run -n 2 \"$AMRING\" check -n 3").1.contains("on 2 ranks"));
}
