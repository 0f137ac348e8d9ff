using static TorchSharp.torch;

namespace Camera;

/// <summary>Stands in for a labelled recording: a bright shape somewhere on a dark, noisy ground.</summary>
internal static class Scenes
{
    public static readonly string[] Labels = ["disc", "ring", "cross"];

    private const int Height = 48;
    private const int Width = 64;

    /// <summary>Frames of uint8 as [count, height, width, RGB], and the position of each one's label.</summary>
    public static (Tensor Frames, Tensor Labels) Draw(int count)
    {
        using var scope = NewDisposeScope();
        Tensor Between(double low, double high, int channels = 1) => (rand(count, 1, 1, channels) * (high - low)) + low;

        Tensor radius = Between(11, 18);
        Tensor y = (arange(Height).view(-1, 1, 1) - Between(18, Height - 18)).abs() / radius;
        Tensor x = (arange(Width).view(-1, 1) - Between(18, Width - 18)).abs() / radius;
        Tensor distance = hypot(x, y);
        Tensor disc = distance < 1;
        Tensor shapes = stack([disc, disc & (distance > 0.6), disc & (minimum(x, y) < 0.25)]);
        Tensor labels = randint(Labels.Length, [count]);
        Tensor frames = where(shapes[labels, arange(count)], Between(140, 235, 3), Between(0, 70, 3));
        return scope.MoveToOuter((frames + (rand_like(frames) * 20)).to(ScalarType.Byte), labels);
    }
}
