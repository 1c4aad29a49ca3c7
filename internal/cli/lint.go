package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/types"

	"mamparo.dev/mamparo/internal/cli/output"
	"mamparo.dev/mamparo/internal/manifest"
	"mamparo.dev/mamparo/internal/policy"
	"mamparo.dev/mamparo/internal/policy/lint"
	"mamparo.dev/mamparo/internal/snapshot"
	"mamparo.dev/mamparo/internal/suggest"
)

const formatGitHub output.Format = "github"

// warningRules are those that --ignore takes.
func warningRules() []string {
	return append(lint.Rules(), snapshot.RuleBadCalls, snapshot.RuleCANotFound, snapshot.RuleLocalHost,
		manifest.RuleEmptyField, manifest.RuleUnknownField, manifest.RuleDuplicateObject)
}

func newLint() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "lint [-f PATH...]",
		Short: "Find errors and likely mistakes in policies",
		Long: `Find errors and likely mistakes in policies.

An error is what the API server would refuse, by the CRDs' own schema and CEL rules.
A warning is valid, but probably not meant; it is judged on the resolved config, so a
timeout that a default gives counts like any other.

The exit code is 1 if there is an error or, with --strict, a warning.`,
		Example: `  # Check a folder
  mamparo lint -f deploy/

  # Check what Kustomize renders, and fail on warnings too
  kubectl kustomize overlays/prod | mamparo lint -f - --strict

  # Annotate a pull request, taking Services and defaults from the cluster
  mamparo lint -f deploy/ --live -o github

  # Check what is applied, in every namespace
  mamparo lint -A`,
	}
	source := addSourceFlags(cmd)
	source.cluster.withAllNamespaces(cmd)
	format := output.FormatFlag(cmd, output.Human, output.JSON, output.YAML, formatGitHub)
	strict := cmd.Flags().Bool("strict", false, "fail on warnings too")
	ignored := cmd.Flags().StringSlice("ignore", nil, "leave out the warnings of this `RULE`; may be repeated")
	complete(cmd, "ignore", func(*cobra.Command) []string { return warningRules() })

	cmd.RunE = printing(func(cmd *cobra.Command, args []string, out *output.Printer) error {
		for _, rule := range *ignored {
			if !slices.Contains(warningRules(), rule) {
				return fmt.Errorf("--ignore: there is no warning %q; %s", rule, suggest.Remedy(rule, warningRules()))
			}
		}
		source.also(args)
		objects, err := source.load(cmd, snapshot.Query{Workloads: true})
		if err != nil {
			return err
		}
		report := newLintReport(objects, source, *ignored)
		switch *format {
		case output.Human:
			report.print(out)
		case formatGitHub:
			report.annotate(out)
		default:
			err = out.Document(*format, report)
		}
		if err == nil && (report.Errors > 0 || *strict && report.Warnings > 0) {
			return exitCode(1)
		}
		return err
	})
	return cmd
}

type lintReport struct {
	Policies int                `json:"policies"`
	Errors   int                `json:"errors"`
	Warnings int                `json:"warnings"`
	Problems []manifest.Problem `json:"problems"`
}

func newLintReport(objects loaded, source *source, ignored []string) *lintReport {
	// What is reported on is the files if there are any, else the namespace.
	namespaces, _ := source.namespaces()
	concerns := func(key manifest.Key, file string) bool {
		if len(source.paths) > 0 {
			return file != ""
		}
		return namespaces == nil || slices.Contains(namespaces, key.Namespace)
	}
	report := &lintReport{Problems: []manifest.Problem{}}
	for _, object := range objects.Objects {
		if strings.HasSuffix(object.Key.Kind, "ResiliencePolicy") && concerns(object.Key, object.File()) {
			report.Policies++
		}
	}
	for _, problem := range slices.Concat(objects.files.Problems, policyProblems(objects.Snapshot, source.offline())) {
		switch {
		case !concerns(problem.Object, problem.File):
			continue
		case problem.Severity == manifest.Error:
			report.Errors++
		case slices.Contains(ignored, problem.Rule):
			continue
		default:
			report.Warnings++
		}
		report.Problems = append(report.Problems, problem)
	}
	manifest.SortProblems(report.Problems)
	return report
}

// policyProblems notes the Services that are missing, and then assumes them, so that their
// policies get the other checks all the same.
func policyProblems(s *snapshot.Snapshot, offline bool) []manifest.Problem {
	warnings, interventions := lint.Missing(s), s.InterventionNotes()
	// Each suggestion looks at every Service. Where many are missing, the cause is no slip anyway.
	const mostSuggestions = 20
	for i, warning := range warnings {
		if offline {
			warnings[i].Remedy = "check the name; if the Service is defined elsewhere, add its file with -f, or use --live"
		}
		if len(warnings) <= mostSuggestions && warning.Rule == lint.NoteRule(policy.ReasonTargetNotFound) {
			if nearest := suggest.Nearest(warning.Service.Name, namesIn(s.Existing(), warning.Service.Namespace)); nearest != "" {
				warnings[i].Remedy = fmt.Sprintf("did you mean %q?", nearest)
			}
		}
	}
	workloads, problems := s.Workloads()
	snapshot.AssumeServices(s)
	return slices.Concat(problems, interventions, s.Refusals(), s.Problems(append(warnings, lint.Check(s, workloads)...)), s.ApplyLimits())
}

func namesIn(keys []types.NamespacedName, namespace string) []string {
	var names []string
	for _, key := range keys {
		if key.Namespace == namespace {
			names = append(names, key.Name)
		}
	}
	return names
}

func (r *lintReport) print(out *output.Printer) {
	printProblems(out, r.Problems, true)
	policies := output.Count(r.Policies, "policy", "policies")
	if len(r.Problems) == 0 {
		out.Line("%s in %s", out.Paint(output.Green, "No problems"), policies)
		return
	}
	var counts []string
	if r.Errors > 0 {
		counts = append(counts, out.Paint(output.Red, output.Count(r.Errors, "error", "errors")))
	}
	if r.Warnings > 0 {
		counts = append(counts, out.Paint(output.Yellow, output.Count(r.Warnings, "warning", "warnings")))
	}
	out.Line("\n%s", strings.Join(counts, ", "))
}

var (
	escapeData     = strings.NewReplacer("%", "%25", "\r", "%0D", "\n", "%0A")
	escapeProperty = strings.NewReplacer("%", "%25", "\r", "%0D", "\n", "%0A", ":", "%3A", ",", "%2C")
)

// annotate writes the workflow commands with which GitHub Actions marks lines of a pull request.
func (r *lintReport) annotate(out *output.Printer) {
	for _, p := range r.Problems {
		place := ""
		if p.File != "" {
			place = fmt.Sprintf("file=%s,line=%d,", escapeProperty.Replace(strings.TrimPrefix(p.File, "./")), max(p.Line, 1))
		}
		text := p
		text.Position, text.Severity = manifest.Position{}, ""
		out.Line("::%s %stitle=%s::%s", p.Severity, place, p.Rule, escapeData.Replace(text.String()))
	}
}
