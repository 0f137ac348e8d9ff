using System.Diagnostics;

namespace Benchmarks;

/// <summary>Median seconds for a call.</summary>
internal sealed record Times(double Eager, double Ovbridge, double? Peer = null);

/// <summary>Times contenders against each other in one run, as timing.py does.</summary>
internal static class Timing
{
    private const double BlockSeconds = 0.06;
    private const double WarmUpSeconds = 0.03;
    private static readonly TimeSpan Settle = TimeSpan.FromSeconds(0.25);

    public static List<double> Block(Action call, double seconds)
    {
        List<double> times = [];
        for (long first = Stopwatch.GetTimestamp(); Stopwatch.GetElapsedTime(first).TotalSeconds < seconds;)
        {
            long start = Stopwatch.GetTimestamp();
            call();
            times.Add((double)(Stopwatch.GetTimestamp() - start) / Stopwatch.Frequency);
        }
        return times;
    }

    public static double Median(List<double> times) =>
        times.Order().Skip((times.Count - 1) / 2).Take(2 - times.Count % 2).Average();

    public static Times Compare(Action eager, Action ovbridge, Action? peer = null, int rounds = 6)
    {
        List<double> eagerTimes = [], ourTimes = [], peerTimes = [];
        for (int turn = 0; turn < rounds; turn++)
        {
            Measure(eager, eagerTimes);
            Thread.Sleep(Settle);
            bool even = turn % 2 == 0;
            bool[] order = peer is null ? [true] : [even, !even, !even, even];
            foreach (bool ours in order)
            {
                Measure(ours ? ovbridge : peer!, ours ? ourTimes : peerTimes);
            }
        }
        return new Times(Median(eagerTimes), Median(ourTimes), peer is null ? null : Median(peerTimes));
    }

    private static void Measure(Action call, List<double> times)
    {
        Block(call, WarmUpSeconds);
        times.AddRange(Block(call, BlockSeconds));
    }
}
