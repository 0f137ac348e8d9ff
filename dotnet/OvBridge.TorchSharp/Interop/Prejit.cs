using System.Reflection;
using System.Runtime.CompilerServices;

namespace OvBridge;

/// <summary>Has another core compile this library's code while the first model waits for OpenVINO to load.</summary>
internal static class Prejit
{
    private const BindingFlags Declared = BindingFlags.Instance | BindingFlags.Static | BindingFlags.Public
        | BindingFlags.NonPublic | BindingFlags.DeclaredOnly;

    private static int s_started;

    public static void Start()
    {
        if (Environment.ProcessorCount > 1 && Interlocked.Exchange(ref s_started, 1) == 0)
        {
            Type[] inOrderOfUse =
            [
                typeof(Snapshot), typeof(ObjectGraph), typeof(Layout), typeof(Code), typeof(Instructions),
                typeof(Guard), typeof(ModulePaths), typeof(Inputs), typeof(Recording), typeof(Recipe),
                typeof(CompiledFunction),
            ];
            Task.Run(() => Array.ForEach(inOrderOfUse, Prepare));
        }
    }

    private static void Prepare(Type type)
    {
        foreach (MethodBase method in type.GetMembers(Declared).OfType<MethodBase>())
        {
            if (!method.ContainsGenericParameters)
            {
                RuntimeHelpers.PrepareMethod(method.MethodHandle);
            }
        }

        Array.ForEach(type.GetNestedTypes(Declared), Prepare);
    }
}
