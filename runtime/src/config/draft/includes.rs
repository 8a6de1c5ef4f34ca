//! Reads the included files into a draft, and decides which version of each is in effect.

use std::{
    collections::{HashMap, HashSet},
    path::Path,
    sync::Arc,
};

use super::Draft;
use crate::config::{
    Included, IncludedPath, Problem, Span, Standing, admin, find_included,
    merge::{Taken, merge},
    route_warnings::Warnings,
};

impl Draft {
    /// Stops using the present version of some included files, which are given by their positions.
    /// A file that comes with no problem is only waiting for a plugin to be compiled.
    pub fn reject_included(&mut self, rejected: Vec<(usize, Vec<Problem>)>) {
        let mut included = self.config.files.included.clone();
        for (position, problems) in rejected {
            self.reject(&mut included[position], problems);
        }
        self.assemble(included);
    }

    /// Returns the included files of the running host. At a start there are none.
    fn running_files(&self) -> impl Iterator<Item = &Included> {
        self.running
            .iter()
            .flat_map(|running| &running.files.included)
    }

    fn running_by_path(&self) -> HashMap<&Path, &Included> {
        let running = self.running.as_ref();
        running
            .map(|running| running.files.included_by_path())
            .unwrap_or_default()
    }

    fn reject(&self, file: &mut Included, problems: Vec<Problem>) {
        if file.standing != Standing::Current {
            // These problems are in the last good version, whose lines the report does not have.
            let in_last_good = |problem: Problem| Problem {
                span: Span::File,
                message: format!("its last good version cannot serve: {}", problem.message),
                ..problem
            };
            file.report.extend(problems.into_iter().map(in_last_good));
            file.standing = Standing::Unusable;
            return;
        }
        file.report.extend(problems);
        file.standing = Standing::Unusable;
        let running = self.running_files();
        let mut earlier = running.filter(|earlier| earlier.file == file.file);
        let Some(mut contents) = earlier.find_map(Included::serving).cloned() else {
            return;
        };
        if !self.is_main_unchanged() {
            // Its routes must get the main file's new queues and plugins.
            let version = &contents.version;
            let reread = Included::parse(
                file.file.clone(),
                &version.source,
                &self.main.config,
                &version.environment,
            );
            if reread.report.has_errors() {
                return;
            }
            contents = reread.contents;
        }
        file.contents = contents;
        file.standing = Standing::LastGood;
    }

    pub(super) fn read_included(&mut self) {
        let paths = self.find_files();
        let main = &self.main.config;
        let running = self.running_by_path();
        let mut included = Vec::new();
        for path in paths {
            let earlier = running
                .get(path.path.as_path())
                .filter(|earlier| earlier.file == path);
            let mut file = Included::read(path, main, &self.environment);
            if file.report.has_errors() {
                self.reject(&mut file, Vec::new());
            } else if let Some(earlier) = earlier.and_then(|earlier| earlier.serving())
                && earlier.is_same_version(&file.contents)
                && self.is_main_unchanged()
            {
                file.contents = earlier.clone();
            }
            included.push(file);
        }
        self.assemble(included);
    }

    /// Returns the files to read. A mistyped pattern, a lost mount or a folder that cannot be
    /// listed must not count as the removal of every partner. The files that the host knows are
    /// then read by their names, and fall back like any others.
    fn find_files(&mut self) -> Vec<IncludedPath> {
        let patterns = &self.main.config.include;
        let mut paths = find_included(patterns, &self.file);
        let found: HashSet<_> = paths.iter().map(|file| file.path.clone()).collect();
        let running = self.running_files();
        let gone: Vec<_> = running
            .map(|known| known.file.clone())
            .filter(|known| !found.contains(&known.path))
            .collect();

        // A file is known to have been removed only if the folder that it was in can still be seen.
        let is_surely_removed = |known: &IncludedPath| {
            patterns
                .iter()
                .any(|pattern| pattern.missing_folder().is_none() && pattern.is_above(known))
        };
        let mut keeps_known = false;
        for pattern in patterns {
            let Some(folder) = pattern.missing_folder() else {
                continue;
            };

            let message = format!(
                "the folder {} in `include` does not exist",
                folder.display()
            );
            let problem = if gone.iter().any(|known| !is_surely_removed(known)) {
                keeps_known = true;
                Problem::error(
                    Span::File,
                    format!("{message}, so no included file is taken away until it does"),
                )
            } else {
                Problem::warning(Span::File, message)
            };
            self.report
                .extend([problem.hint("create the folder, or mend the pattern")]);
        }
        let is_unlistable =
            |known: &IncludedPath| known.path.ancestors().any(|folder| found.contains(folder));
        paths.extend(
            gone.iter()
                .filter(|known| (keeps_known && !is_surely_removed(known)) || is_unlistable(known))
                .cloned(),
        );
        paths
    }

    /// Settles conflicts between the files, merges them, and adds the warnings that need them all.
    fn assemble(&mut self, mut included: Vec<Included>) {
        self.settle_conflicts(&mut included);
        let mut config = merge(&self.main, included.clone());
        let warnings = Warnings::new(&config);
        if self.standing != Standing::LastGood {
            let own = &self.main.config;
            let is_sound =
                !self.report.has_errors() && included.iter().all(|file| file.serving().is_some());
            self.report.extend(warnings.of_queues(is_sound));
            self.report
                .extend(warnings.of_file(own.plugins.values(), &own.routes));
            self.report
                .extend(admin::warn_of_closed_status(&config.admin));
        }
        for file in included
            .iter_mut()
            .filter(|file| file.standing == Standing::Current)
        {
            let own = &file.contents;
            file.report
                .extend(warnings.of_file(own.plugins.values(), &own.routes));
        }
        config.files.included = included;
        self.config = Arc::new(config);
    }

    /// If two files want one name or secret, the file that is serving with it keeps it. So a reload
    /// never lets one partner's file put out another's.
    fn settle_conflicts(&self, included: &mut [Included]) {
        let main = &self.main.config;
        let mut taken = Taken::default();
        taken.take(
            &self.main.name,
            main.plugins.values(),
            &main.routes,
            &main.admin.tokens,
        );

        let running = self.running_by_path();
        let mut by_seniority: Vec<_> = included.iter_mut().collect();
        by_seniority.sort_by_cached_key(|file| {
            let earlier = running
                .get(file.file.path.as_path())
                .and_then(|earlier| earlier.serving());
            let has_new_names =
                earlier.is_none_or(|earlier| file.contents.has_names_missing_from(earlier));
            let is_changed = earlier.is_none_or(|earlier| !earlier.is_same_version(&file.contents));
            // At a start no file is serving, and a copy must still not put out its original.
            (
                earlier.is_none(),
                has_new_names,
                is_changed,
                !file.is_named_after_its_plugin(),
            )
        });
        for file in by_seniority {
            while let Some(own) = file.serving() {
                let conflicts = taken.take(
                    &file.file.name,
                    own.plugins.values(),
                    &own.routes,
                    &own.tokens,
                );
                if conflicts.is_empty() {
                    break;
                }
                file.has_conflict = true;
                self.reject(file, conflicts);
            }
        }
    }

    /// Returns the errors that an included file would have, if it were written with this text.
    pub fn errors_if_added(mut self, file: &IncludedPath, source: &str) -> Option<String> {
        let mut included = self.config.files.included.clone();
        included.push(Included::parse(
            file.clone(),
            source,
            &self.main.config,
            &self.environment,
        ));
        self.assemble(included);
        self.config.files.included.last()?.report.errors()
    }
}
